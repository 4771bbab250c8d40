"""What Keras knows of the data that it makes a loader from, on any back end.

Only stored values are read. So none of the user's code runs, and a name that Keras drops costs only its own fact.
"""

from __future__ import annotations

import re
import traceback
from types import FrameType
from typing import Any

from nbmonitor.line_profiler import usercode
from nbmonitor.line_profiler.attributes import attributes_of
from nbmonitor.line_profiler.names import variables

TRAINER = re.compile(r"keras\.src\.backend\.\w+\.trainer")
SOURCES = {"ArrayDataAdapter": "arrays", "PyDatasetAdapter": "PyDataset", "GeneratorDataAdapter": "generator"}


def facts_of_loader(frame: FrameType) -> dict[str, Any]:
    """Fields of the `Loader` that is read at that frame. There are none unless Keras has made that loader."""
    epochs = attributes_of(_epoch_iterator(frame))
    adapter = epochs.get("data_adapter")
    if (source := SOURCES.get(type(adapter).__name__)) is None:
        return {}
    stored = attributes_of(adapter)
    sizes = (epochs.get("_num_batches"), stored.get("_batch_size"), stored.get("_num_samples"))
    batches, batch_size, examples = (int(each) if each else None for each in sizes)
    return {
        "made_from": source,
        "length": batches,
        "batch_size": batch_size,
        "mean_batch_size": examples / batches if examples and batches else None,
        "workers": int(attributes_of(stored.get("py_dataset")).get("_workers", 1)) if stored.get("enqueuer") else 0,
    }


def _epoch_iterator(frame: FrameType) -> object:
    for caller, _ in traceback.walk_stack(frame):
        if usercode.is_users(caller.f_code.co_filename):  # a callback reads other data
            break
        is_trainer = TRAINER.match(str(caller.f_globals.get("__name__")))
        if is_trainer and (epochs := variables(caller).get("epoch_iterator")) is not None:
            return epochs
    return None
