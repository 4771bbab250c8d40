"""What the backward passes of a run's first steps do in vain: gradients that nobody uses, and layers that run again."""

from __future__ import annotations

from collections.abc import Iterable
from types import FrameType
from typing import Any

from torch import Tensor
from torch.nn import Module

from nbmonitor.instrument.batches import arrays_in
from nbmonitor.instrument.pytorch import compat
from nbmonitor.instrument.pytorch.modules import own_parameters
from nbmonitor.instrument.pytorch.placement import CalledModels, outermost
from nbmonitor.line_profiler.names import variables
from nbmonitor.recording.run_recorder import RunRecorder

MOST_LAYERS = 0.5  # a judgement: checkpointing of fewer layers than this costs too little to tell of


def report_unoptimized(run: RunRecorder, models: CalledModels, optimizers: Iterable[Any], updates: int) -> None:
    """Right after so many updates by the newest optimizer, when the gradients that none clears are still there."""
    held = {id(each) for optimizer in optimizers for each in compat.parameters_trained_by(optimizer)}
    names, unused, used = list[str](), 0, 0
    with compat.unobserved():
        for model, parts in models.parts_with_graphs():
            idle, learning = [], []
            for name, part in parts:
                for weight in (each for each in own_parameters(part) if each.requires_grad):
                    if id(weight) in held:
                        used += Tensor.numel(weight)
                        learning.append(name)
                    elif weight.is_leaf and weight.grad is not None:
                        unused += Tensor.numel(weight)
                        idle.append(name)
            if idle:
                names += [f"{model}.{part}".rstrip(".") for part in outermost(idle, learning)] if learning else [model]
    if not run.work.unoptimized:
        run.work_described(unoptimized_after=max(0, run.updates - updates))
    # An optimizer that holds none of them works on copies.
    run.work_described(
        unoptimized=tuple(names) if used else (), unoptimized_share=unused / (used + unused) if used else 0.0
    )


class Recomputation:
    """Checkpointing calls layers from inside the backward pass. Their inputs are what it saves in memory."""

    def __init__(self) -> None:
        self._layers: set[int] = set()
        self._again: set[int] = set()
        self._bytes = 0

    def called(self, module: Module, frame: FrameType) -> None:
        if compat.own_modules(module):
            return
        self._layers.add(id(module))
        if compat.is_in_backward_pass():
            self._again.add(id(module))
            self._bytes += sum(array.size_bytes for array in arrays_in(variables(frame).get("args")))

    def report(self, run: RunRecorder, backward_passes: int) -> None:
        if self._again and len(self._again) >= MOST_LAYERS * len(self._layers):
            run.work_described(recomputed_bytes=self._bytes // max(1, backward_passes))
