"""What the values on a line of a PyTorch loop say about its work."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from nbmonitor.instrument.pytorch.modules import parameters_of
from nbmonitor.line_profiler.attributes import is_array_of
from nbmonitor.line_profiler.operands import (
    Operands,
    called_function,
    expression_at,
    keywords_of,
    operands,
    operands_of,
)
from nbmonitor.line_profiler.uses import is_only_used_by
from nbmonitor.recording.records import MAKE_FROM_SIZES, LineKind

READ_OUTS = frozenset({"item", "cpu", "numpy", "tolist", "detach", "print", "float", "save", "state_dict", "clone"})
WITHOUT_GRADIENT = frozenset({"argmax", "argmin", "argsort", "eq", "ne", "gt", "ge", "lt", "le", "long", "int"})
GIVE_INDICES_SECOND = frozenset({"max", "min", "topk", "sort"})
COPIES = frozenset({"to", "cuda", "type_as"})
CONVERSIONS = frozenset({"tensor", "as_tensor"})
SYNCS = frozenset({"synchronize", "item", "cpu", "tolist"})


class LineValues(NamedTuple):
    kind: LineKind = "host"
    has_tensors: bool = False
    makes_model: bool = False
    has_arrays: bool = False  # NumPy's
    makes_tensor: bool = False  # from the host's data, or from nothing but a size


def values_on(frame: FrameType, line: int, on_gpu: bool) -> LineValues:
    found = operands(frame, line)
    has_tensors = any(issubclass(type(value), Tensor) for value in found.reads.values())
    makes_model = any(issubclass(type(value), Module) for value in found.stores.values())
    kind = _kind_of(found, on_gpu, _only_scores(frame, line, found))
    makes_tensor = not found.words.isdisjoint((*CONVERSIONS, *MAKE_FROM_SIZES))
    return LineValues(kind, has_tensors, makes_model, _has_arrays(found), makes_tensor)


def kind_on_cpu(frame: FrameType, offset: int, line_copies: bool) -> LineKind | None:
    """Of the one call or operator at that offset. None unless the data that it works on is on the CPU."""
    code, expression = frame.f_code, expression_at(frame.f_code, offset)
    called = (called_function(code, offset, frame.f_globals) or "").removeprefix("torch.")
    if "device" in keywords_of(code, offset):  # so it copies too, which first waits for the GPU
        return "sync" if called in CONVERSIONS else None
    if called in MAKE_FROM_SIZES:
        return None if any(each.opname == "DICT_MERGE" for each in expression) else "host"  # `**` may give a device
    found = operands_of(frame, expression)
    kind = _kind_of(found, on_gpu=True, only_scores=False)
    is_known = expression[1:] and (line_copies or _has_arrays(found))
    return kind if is_known and kind in ("host", "cpu-tensors") else None


def extends_graph(frame: FrameType, line: int) -> bool:
    found = operands(frame, line)
    return _is_the_models([each for each in found.reads.values() if issubclass(type(each), Tensor)], found.words)


def _kind_of(found: Operands, on_gpu: bool, only_scores: bool) -> LineKind:
    values = _with_first_items([*found.reads.values(), *found.stores.values()])
    tensors = [value for value in values if issubclass(type(value), Tensor)]
    weights = [
        weight for value in values if issubclass(type(value), Module) for weight in islice(parameters_of(value), 1)
    ]
    is_the_models = _is_the_models(tensors, found.words) and not only_scores
    if on_gpu:
        if found.words & COPIES and not found.words & SYNCS:
            return "copy"
        if found.words & SYNCS or any(not tensor.is_cpu for tensor in (*tensors, *weights)):
            return "model" if is_the_models else "sync"
        if tensors and not found.words & {"numpy", "print", "save"}:
            return "cpu-tensors"
    return "model" if is_the_models else "host"


def _has_arrays(found: Operands) -> bool:
    return any(is_array_of(value, "numpy") for value in found.reads.values())


def _with_first_items(values: Iterable[Any]) -> list[Any]:
    return [item for value in values for item in (value[:2] if type(value) in (list, tuple) else (value,))]


def _is_learning(value: Any) -> bool:
    return issubclass(type(value), Tensor) and value.requires_grad


def _is_the_models(tensors: list[Tensor], words: set[str]) -> bool:
    """A loss written out by hand, or a hand-written update of the weights."""
    learning = list(filter(_is_learning, tensors))
    in_graph = torch.is_grad_enabled() or any(tensor.is_leaf for tensor in learning)
    return bool(learning) and in_graph and not words & READ_OUTS


def _only_scores(frame: FrameType, line: int, found: Operands) -> bool:
    """As a count of right answers does: it reads the model's results, but makes nothing that has a gradient."""
    paths = (path for path, value in found.reads.items() if any(map(_is_learning, _with_first_items([value]))))
    drops_values = next(iter(found.stores), None) == "_" or "indices" in found.words
    operations = WITHOUT_GRADIENT | GIVE_INDICES_SECOND if drops_values else WITHOUT_GRADIENT
    return is_only_used_by(frame, line, {path.partition(".")[0] for path in paths}, operations)
