"""Reads the shapes and flags of the inputs of a run's largest model. No value is read from a device."""

from __future__ import annotations

import math
import traceback
from collections.abc import Sequence
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from nbmonitor.instrument.batches import entries_of
from nbmonitor.instrument.independence import Independence
from nbmonitor.instrument.pytorch import compat
from nbmonitor.instrument.pytorch.modules import count_by_device, parameters_of
from nbmonitor.instrument.pytorch.padding import MASK, Padding
from nbmonitor.line_profiler.attributes import attributes_of
from nbmonitor.line_profiler.names import variables
from nbmonitor.recording.run_recorder import RunRecorder
from nbmonitor.recording.tally import Calls

CACHES = ("cache", "past_key_values", "cache_params")  # as releases of transformers call it
MAX_SIZES = 64  # bounds the table of a run that makes a model for each call
GENERATE_DEPTH = 8  # a judgement: how many frames lie between `generate` and its model, at most
LOCATED_AT = 3  # a judgement: by this call, a trial of the model is over
# By a piece of the module's name, and the function. The outermost counts.
THROUGH = {
    ("transformers.pipelines", "__call__"): "pipeline",
    ("sentence_transformers", "encode"): "encode",
    ("sentence_transformers", "predict"): "predict",
}


class _Size(NamedTuple):
    parameters: int
    learns: bool
    generates: bool


class _Texts(NamedTuple):
    """Those of the last call."""

    rows: int
    length: int
    beams: int


class ModelCalls:
    def __init__(self, run: RunRecorder, padding: Padding) -> None:
        self.run = run
        self._padding = padding
        self._sizes: dict[tuple[int, type], _Size] = {}
        self._largest = self._calls = 0
        self._last: _Texts | None = None
        self.independence = Independence(run)

    def look(self, model: Module, frame: FrameType) -> None:
        """`frame` is that of `Module.__call__`."""
        size = self._sizes.get((id(model), type(model))) or self._measure(model)
        if size.parameters < self._largest:  # such as the encoder, which runs before each new text
            self._last = None
            return
        scope = variables(frame)
        given = scope.get("args", ())
        named = entries_of(given[0] if given else None) | scope.get("kwargs", {})
        is_decoding = named.get("encoder_outputs") is not None
        tokens = named.get("decoder_input_ids" if is_decoding else "input_ids")
        first = next((each for each in (tokens, *given, *named.values()) if issubclass(type(each), Tensor)), None)
        calls = Calls(calls=1)
        shape: Sequence[int] = ()
        if first is not None:
            with compat.unobserved():
                if not first.is_nested:
                    shape = Tensor.size(first)
                calls.with_graph = int(size.learns and torch.is_grad_enabled() and not first.requires_grad)
                is_text = first is tokens or (size.generates and not first.is_floating_point())
            if len(shape) == 2 and is_text:
                self._count_texts(calls, shape, named, size.generates, frame)
            elif len(shape) in (2, 4):  # with three sides, the batch may be the first, the second or none
                calls.begun, calls.examples, calls.single = 1, shape[0], int(shape[0] == 1)
        self.run.calls_seen(calls)
        self._calls += 1
        if self._calls == LOCATED_AT:
            self._locate(model, frame, shape)

    def _measure(self, model: Module) -> _Size:
        with compat.unobserved():
            weights = list(parameters_of(model))
            learns = any(each.requires_grad for each in weights)
        size = _Size(sum(count_by_device(weights).values()), learns, hasattr(type(model), "generate"))
        if len(self._sizes) >= MAX_SIZES:
            self._sizes.clear()
        self._sizes[id(model), type(model)], self._largest = size, max(self._largest, size.parameters)
        return size

    def _count_texts(self, calls: Calls, shape: Any, named: dict[str, Any], generates: bool, frame: FrameType) -> None:
        (rows, length), last = shape, self._last
        calls.positions, calls.masked = rows * length, int(named.get(MASK) is not None)
        has_cache = any(named.get(name) is not None for name in CACHES)
        if (
            generates
            and last
            and last.rows == rows
            and length == (1 if has_cache else last.length + 1)
            and not calls.with_graph
        ):
            calls.continued, calls.uncached, calls.generated = 1, int(not has_cache), rows // last.beams
            self._last = _Texts(rows, length, last.beams)
            return
        beams = _beams(frame) if generates else None
        self._last = _Texts(rows, length, beams or 1)
        examples = max(1, rows // (beams or 1))
        calls.begun, calls.examples, calls.single, calls.generated = (
            1,
            examples,
            int(examples == 1),
            examples * bool(beams),
        )
        self._padding.read(self.run, named)

    def _locate(self, model: Module, frame: FrameType, shape: Sequence[int]) -> None:
        stack = [(str(each.f_globals.get("__name__")), each.f_code.co_name) for each, _ in traceback.walk_stack(frame)]
        found = (
            way
            for module, name in reversed(stack)
            for (piece, wanted), way in THROUGH.items()
            if name == wanted and piece in module
        )
        self.independence.model_called(frame)
        self.run.work_described(
            through=next(found, "generate" if _beams(frame) else None),
            parameters=self._largest,
            input_values=math.prod(shape) if shape else 0,
            in_training_mode=attributes_of(model).get("training") is True,
        )


def _beams(frame: FrameType) -> int | None:
    """How many rows each text has inside the `generate` of transformers. None outside it."""
    for each, _ in islice(traceback.walk_stack(frame), GENERATE_DEPTH):
        if each.f_code.co_name == "generate" and str(each.f_globals.get("__name__")).startswith("transformers."):
            beams = attributes_of(variables(each).get("generation_config")).get("num_beams")
            return beams if type(beams) is int and beams > 0 else 1
    return None
