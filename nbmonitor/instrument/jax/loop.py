"""Bills a sample of a JAX loop to its line only if the device had no work at that moment."""

from __future__ import annotations

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.feeding import FeedingLines
from nbmonitor.instrument.jax.steps import Steps
from nbmonitor.instrument.loop_lines import LoopLines
from nbmonitor.line_profiler.stack_sample import PHASES, Role, StackSample
from nbmonitor.recording.placements import are_on_cpu
from nbmonitor.recording.run_recorder import Pass, RunRecorder
from nbmonitor.recording.tally import HIDDEN, UNSEEN

READS_A_RESULT = ("jax.ArrayImpl.", "jax.block_until_ready", "jax.device_get")


def _waits_for_the_cpu(run: RunRecorder, sample: StackSample) -> bool:
    """While the model fills the cores, the sampling thread gets one only as the step ends, and finds its results ready.

    There is nothing to copy from the CPU, so a read that blocks can only have been waiting for them.
    """
    is_reading = sample.was_blocked and (sample.position.call or "").startswith(READS_A_RESULT)
    return is_reading and are_on_cpu(run.models)


class JaxLoop(LoopLines):
    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._feeding: FeedingLines | None = None

    def begin(self) -> None:
        self._feeding = None

    def collect(self) -> None:
        if purposes := self._steps.purposes:
            purposes.read_source()
            if feeding := self._feeding:
                feeding.read_source(purposes.model_calls)

    def waited(self, run: RunRecorder, current: Pass, sample: StackSample, weight_s: float) -> bool:
        run.idle_timed(current, current.is_starting, 0, weight_s, 0.0 if sample.device_work else weight_s)
        if purposes := self._steps.purposes:
            purposes.saw_wait(current, sample, weight_s)
        return not sample.device_work

    def key(self, run: RunRecorder, sample: StackSample, weight_s: float) -> str:
        is_at_call = (id(sample.code), sample.instruction) in self._steps.calling_instructions
        unjitted = self._steps.launches.unjitted(sample)
        is_calling = is_at_call or sample.role in PHASES or (sample.role is Role.JAX and not unjitted)
        if purposes := self._steps.purposes:
            purposes.saw(sample, weight_s)
        if sample.device_work or _waits_for_the_cpu(run, sample):  # the host may wait for a long queue of steps at once
            run.work_went_on(min(run.clock(), run.last_at + weight_s))
            return HIDDEN
        # A call that has taken over the last results, and still has not returned, is most likely waiting for room.
        if is_calling and sample.device_work is None:
            return HIDDEN
        if is_calling:
            return str(Role.FORWARD.value)
        if sample.role is Role.UNSEEN:
            return UNSEEN
        if self._feeding is None or self._feeding.run is not run:
            self._feeding = FeedingLines(run)
        key = source_lines.key_of(run, unjitted or sample.position, "unjitted" if unjitted else "host")
        self._feeding.saw(key, sample)
        return key
