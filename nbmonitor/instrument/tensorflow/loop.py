"""Tells the lines of a TensorFlow loop from its model. On a GPU, only its utilisation bounds what they cost."""

from __future__ import annotations

import re
from collections.abc import Callable

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.feeding import CallSites, FeedingLines, calls_around
from nbmonitor.instrument.loop_lines import LoopLines
from nbmonitor.line_profiler.stack_sample import PHASES, StackSample
from nbmonitor.recording.placements import are_on_cpu
from nbmonitor.recording.run_recorder import RunRecorder
from nbmonitor.recording.tally import HIDDEN, UNSEEN

LIBRARIES = ("tensorflow.", "keras.")
CALLS_A_GRAPH = re.compile(r"tensorflow\.(\w*Function\.)?__call__")
CALLBACKS_OR_SET_UP = re.compile(r"keras\.(CallbackList|ModelCheckpoint|\w+DataAdapter)\.")


class TensorFlowLoop(LoopLines):
    def __init__(self, is_in_model: Callable[[], bool]) -> None:
        """`is_in_model` answers for the thread that asks."""
        self._is_in_model = is_in_model
        self.begin()

    def begin(self) -> None:
        self._feeding: FeedingLines | None = None
        self._model_calls: CallSites = {}

    def collect(self) -> None:
        if feeding := self._feeding:
            feeding.read_source(dict(self._model_calls))

    def key(self, run: RunRecorder, sample: StackSample, weight_s: float) -> str:
        call = sample.position.call or ""
        in_model = sample.here if self._is_in_model() else None
        if in_model:
            self._model_calls.update(calls_around(in_model))
        if in_model or sample.role in PHASES or CALLS_A_GRAPH.match(call):
            run.forward_sampled(weight_s)
            return HIDDEN
        # Any other work of theirs may be a hand-written model's, or a wait for a GPU or for a pipeline that ends.
        is_on_cpu = are_on_cpu(run.models)
        is_theirs = call.startswith(LIBRARIES) or not sample.position.file
        if is_theirs and not (is_on_cpu and CALLBACKS_OR_SET_UP.match(call)):
            return UNSEEN
        if self._feeding is None or self._feeding.run is not run:
            self._feeding = FeedingLines(run)
        into_step_s = 0.0 if is_on_cpu else run.clock() - (run.updated_at or run.last_at)
        self._feeding.saw(key := source_lines.key_of(run, sample.position, "host", into_step_s), sample)
        return key
