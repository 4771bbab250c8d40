"""What a JAX loop's calls are for: the batches of inference, and the evaluation inside a training."""

from __future__ import annotations

from types import FrameType

from nbmonitor.instrument.evaluation import MAX_STACKS, Call, EvaluatingLines
from nbmonitor.instrument.feeding import CallSites, Place, calls_around
from nbmonitor.instrument.independence import Independence
from nbmonitor.instrument.jax import compat
from nbmonitor.line_profiler.stack_sample import DeviceWork, StackSample
from nbmonitor.recording.run_recorder import Pass, RunRecorder
from nbmonitor.recording.tally import Calls


def _is_validating(frame: FrameType) -> bool:
    """Outside a callback of `fit`, Keras's `predict` may be a policy's or a generator's, which the step needs."""
    methods = compat.keras_methods(frame)
    return "evaluate" in methods or methods >= {"fit", "predict"}


class CallPurposes:
    def __init__(self, run: RunRecorder) -> None:
        self.run = run
        self.model_calls: CallSites = {}
        self.independence = Independence(run)
        self._evaluating = EvaluatingLines(run)
        # The stack of each place that has called another function than the step, since the last sample.
        self._others: dict[tuple[int, int], Call] = {}
        self._latest: tuple[int, Call] | None = None  # of those calls, with the updates before it
        self._by_line: dict[Place, Call] = {}  # for each line that has led to such a call

    def other_called(self, caller: FrameType) -> None:
        site = (id(caller.f_code), caller.f_lasti)
        if (call := self._others.get(site)) is None:
            is_validation = _is_validating(caller)
            call = self._others[site] = Call(tuple(calls_around(caller).values()), is_validation=is_validation)
            if len(self._by_line) < MAX_STACKS:
                self._by_line.update(dict.fromkeys(call.callers, call))
        self._latest = (self.run.updates, call)

    def inferred(self, rows: int, calls: int) -> None:
        self.run.calls_seen(Calls(calls, begun=calls, examples=calls * rows, single=calls * (rows == 1)))

    def saw(self, sample: StackSample, weight_s: float) -> None:
        self._others = {}
        if sample.device_work is not DeviceWork.STEP and (call := self._call_served_by(sample)):
            self._evaluating.saw(call, weight_s)

    def saw_wait(self, current: Pass, sample: StackSample, weight_s: float) -> None:
        """A wait for a loader that nothing is trained on belongs to the call that takes its batches."""
        updates, call = self._latest or (0, None)
        is_under_way = updates == self.run.updates and sample.device_work is not DeviceWork.STEP
        if call and is_under_way and not current.tally.trained_on:
            self._evaluating.saw(call, weight_s)

    def _call_served_by(self, sample: StackSample) -> Call | None:
        """All that runs under a line which leads to a call belongs to it, such as copying and scoring its results."""
        training = self.model_calls.values()
        for place in reversed(sample.callers):
            if place not in training and (call := self._by_line.get(place)):
                return call
        updates, call = self._latest or (0, None)
        if call and call.is_validation and sample.here and _is_validating(sample.here):
            return call
        if sample.device_work is not DeviceWork.OTHER or not self.run.updates:
            return None
        # With no jitted function under way, the device works off single operations, and the line waits for them.
        return call if call and updates == self.run.updates else Call(sample.callers)

    def read_source(self) -> None:
        self.independence.read_source()
        self._evaluating.read_source(set(self.model_calls.values()))
