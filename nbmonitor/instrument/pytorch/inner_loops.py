"""Finds a Python loop within the step, such as one over a batch's examples, that launches most of the forward pass."""

from __future__ import annotations

from collections import Counter

import torch

from nbmonitor.instrument.feeding import Place
from nbmonitor.instrument.source_lines import line_at
from nbmonitor.line_profiler import data_flow
from nbmonitor.line_profiler.stack_sample import StackSample
from nbmonitor.recording.run_recorder import RunRecorder

MOST, ENOUGH_SAMPLES = 0.6, 10  # judgements: the share that is most, and the samples that can tell it
MAX_STACKS = 256  # bounds the table


class InnerLoops:
    def __init__(self, run: RunRecorder) -> None:
        self._run = run
        self._launching = Counter[tuple[Place, ...]]()
        self._read_at = ENOUGH_SAMPLES

    def saw(self, launching: StackSample) -> None:
        has_room = launching.callers in self._launching or len(self._launching) < MAX_STACKS
        if has_room and launching.here and torch.is_grad_enabled():
            self._launching[launching.callers] += 1

    def read_source(self, in_backward: set[Place]) -> None:
        """A loop around a line in `in_backward` is the training's own."""
        launching = dict(self._launching)
        samples = sum(launching.values())
        if samples < self._read_at or not in_backward:  # the source is read again once they have grown by a quarter
            return
        self._read_at, in_loops = samples + samples // 4, Counter[Place]()
        for callers, count in launching.items():
            if place := next((each for each in callers if is_in_inner_loop(each, in_backward)), None):
                in_loops[place] += count
        is_most = in_loops.total() >= MOST * samples
        self._run.work_described(inner_loop=line_at(*in_loops.most_common(1)[0][0], "<module>") if is_most else None)


def is_in_inner_loop(place: Place, of_step: set[Place]) -> bool:
    """One with no line `of_step` in it. A line that replaces its own input goes over layers or time instead."""
    own = {line for file, line in of_step if file == place[0]}
    return place not in of_step and data_flow.goes_through_items(*place, own) and not data_flow.is_chained(*place)
