"""What a JAX loop's calls are for: the batches of inference, and the evaluation inside a training."""

from __future__ import annotations

from types import FrameType

from nbmonitor.instrument.evaluation import Call, EvaluatingLines
from nbmonitor.instrument.feeding import CallSites, calls_around
from nbmonitor.instrument.independence import Independence
from nbmonitor.instrument.jax import compat
from nbmonitor.line_profiler.stack_sample import DeviceWork, StackSample
from nbmonitor.recording.run_recorder import RunRecorder
from nbmonitor.recording.tally import Calls


class CallPurposes:
    def __init__(self, run: RunRecorder) -> None:
        self.run = run
        self.model_calls: CallSites = {}
        self.independence = Independence(run)
        self._evaluating = EvaluatingLines(run)
        # The stack of each place that has called another function than the step, since the last sample.
        self._others: dict[tuple[int, int], Call] = {}
        self._latest: tuple[int, Call] | None = None  # of those calls, with the updates before it

    def other_called(self, caller: FrameType) -> None:
        site = (id(caller.f_code), caller.f_lasti)
        if (call := self._others.get(site)) is None:
            # Keras's `predict` may be a policy's or a generator's, which the step needs.
            is_validation = "evaluate" in compat.keras_methods(caller)
            call = self._others[site] = Call(tuple(calls_around(caller).values()), is_validation=is_validation)
        self._latest = (self.run.updates, call)

    def inferred(self, rows: int, calls: int) -> None:
        self.run.calls_seen(Calls(calls, begun=calls, examples=calls * rows, single=calls * (rows == 1)))

    def saw(self, sample: StackSample, weight_s: float, is_calling: bool) -> None:
        self._others = {}
        calls_other = is_calling and not any(call in self.model_calls for call in sample.calls[:1])
        is_at_it = sample.device_work is DeviceWork.OTHER or (calls_other and sample.device_work is not DeviceWork.STEP)
        if is_at_it and self._latest and self._latest[0] == self.run.updates > 0:
            self._evaluating.saw(self._latest[1], weight_s)

    def read_source(self) -> None:
        self.independence.read_source()
        self._evaluating.read_source(set(self.model_calls.values()))
