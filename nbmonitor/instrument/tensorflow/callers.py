"""Where a call of TensorFlow's comes from, and what the model that it runs is made of."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from nbmonitor.instrument.tensorflow import compat
from nbmonitor.recording.records import DEFAULT_GPU_KIND, Model
from nbmonitor.recording.run_recorder import RunRecorder

DEVICES = {"GPU": DEFAULT_GPU_KIND, "TPU": "xla"}
TESTED_STRATEGIES = ("_DefaultDistributionStrategy", "MirroredStrategy", "OneDeviceStrategy")


def is_part_of_loading(run: RunRecorder) -> bool:
    """tf.data runs Python functions on threads of its own, or on the thread that waits for them."""
    thread = threading.get_ident()
    known = next((each for each in threading.enumerate() if each.ident == thread), None)  # registers no foreign one
    return known is None or type(known).__name__ == "_DummyThread" or thread in run.waits


def untested(strategy: Any) -> str | None:
    """The name of a strategy whose graphs are left alone. A subclass of the user's counts as its base."""
    name = next(kind.__name__ for kind in type(strategy).__mro__ if kind.__module__.startswith("tensorflow."))
    return None if name in TESTED_STRATEGIES else name.removesuffix("V2")


def model_of(variables: Iterable[Any]) -> Model | None:
    """From the names of their devices, which initialises none of them."""
    counts: Counter[str] = Counter()
    for variable in variables:
        for copy, part in enumerate(compat.copies_of(variable)):
            place = tf.DeviceSpec.from_string(part.device)
            kind = DEVICES.get(place.device_type or "", (place.device_type or "cpu").lower())
            device = kind if kind == "cpu" else f"{kind}:{place.device_index or 0}"
            counts[device] += 0 if copy else part.shape.num_elements() or 0
    # TensorFlow keeps on the CPU only what has no GPU kernel, so a part there is no mistake.
    return Model("model", dict(counts), offloaded=len(counts) > 1, library="tensorflow") if counts else None


def report_model(run: RunRecorder, model: Model) -> None:
    """The largest model stands for the run: a metric or a scaler has variables too."""
    size = sum(model.parameters.values())
    if all(each.library == model.library and sum(each.parameters.values()) < size for each in run.models):
        run.models_placed((model,))
