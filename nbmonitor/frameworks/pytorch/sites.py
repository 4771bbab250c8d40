"""Turns sampled places into the run's sites, and decides what kind of work a line of the loop does."""

from __future__ import annotations

from types import FrameType

import torch
from torch import Tensor
from torch.nn import Module

from nbmonitor.recording.meter import RunMeter
from nbmonitor.recording.records import Site, SiteKind
from nbmonitor.stacks import usercode
from nbmonitor.stacks.look import Spot
from nbmonitor.stacks.operands import operands

MAX_SITES = 300
ELSEWHERE = Spot("", 0, "", None, False)
READ_OUTS = frozenset({"item", "cpu", "numpy", "tolist", "detach", "print", "float", "save", "state_dict", "clone"})
COPIES = frozenset({"to", "cuda"})
SYNCS = frozenset({"synchronize", "item", "cpu", "tolist"})


def site_id(meter: RunMeter, spot: Spot, kind: SiteKind) -> str:
    """Safe from both threads: an id is made from its key, never from a count."""
    key = f"{kind}|{spot.file}|{spot.line}|{spot.call}"
    if key not in meter.sites:
        if len(meter.sites) >= MAX_SITES and spot != ELSEWHERE:
            return site_id(meter, ELSEWHERE, kind)
        location, source = usercode.locate(spot.file, spot.line, spot.function) if spot.file else (None, "")
        meter.sites[key] = Site(location, source, spot.call, kind)
    return key


def add_loading(meter: RunMeter, lines: dict[str, float], spot: Spot, seconds: float) -> None:
    key = site_id(meter, spot, "item" if spot.in_item else "collate")
    lines[key] = lines.get(key, 0.0) + seconds


def kind_of_line(frame: FrameType, line: int, on_gpu: bool) -> SiteKind:
    found = operands(frame, line)
    values = [*found.reads.values(), *found.stores.values()]
    values += [item for value in values if type(value) in (list, tuple) for item in value[:2]]
    tensors = [value for value in values if issubclass(type(value), Tensor)]
    weights = [weight for value in values if issubclass(type(value), Module) for weight in list(value.parameters())[:1]]
    if on_gpu:
        if found.words & COPIES and not found.words & SYNCS:
            return "copy"
        if found.words & SYNCS or any(tensor.is_cuda for tensor in (*tensors, *weights)):
            return "model" if _is_the_models(tensors, found.words) else "sync"
        if tensors and not found.words & {"numpy", "print", "save"}:
            return "cpu-tensors"
    return "model" if _is_the_models(tensors, found.words) else "host"


def _is_the_models(tensors: list[Tensor], words: set[str]) -> bool:
    """A loss written out by hand, or a hand-written update of the weights."""
    learning = [tensor for tensor in tensors if tensor.requires_grad]
    in_graph = torch.is_grad_enabled() or any(tensor.is_leaf for tensor in learning)
    return bool(learning) and in_graph and not words & READ_OUTS
