"""Where a run's models were, over its whole length.

One cell may train on the GPU and then fit a small model on the CPU. It is judged by the side that took longer.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from nbmonitor.recording.records import MIN_INFERENCE_STEPS, Model

NOTICED = 0.1  # a judgement: the share of a run from which its time on the CPU is told of beside that on the GPU


@dataclass(frozen=True)
class _Side:
    seconds: float = 0.0
    steps: int = 0
    longest_s: float = 0.0
    models: tuple[Model, ...] = ()  # of its longest stretch


@dataclass(frozen=True)
class Placements:
    """Times are the run's active seconds, and steps its forwards and updates."""

    latest: tuple[Model, ...] = ()
    since: tuple[float, int] = (0.0, 0)
    seen: tuple[float, int] = (0.0, 0)  # when they were last found there
    on_cpu: _Side = _Side()
    elsewhere: _Side = _Side()

    def placed(self, models: tuple[Model, ...], at_s: float, steps: int, may_be_late: bool) -> Placements:
        """A move may be found some steps after it was made. Those are not held against the GPU."""
        is_same = [each.parameters for each in models] == [each.parameters for each in self.latest]
        moved = self.seen if may_be_late and are_on_cpu(self.latest) else (at_s, steps)
        return replace(self if is_same or not self.latest else self._until(*moved), latest=models, seen=(at_s, steps))

    def of_whole_run(self, at_s: float, steps: int) -> tuple[Model, ...]:
        whole = self._until(at_s, steps)
        cpu, other = whole.on_cpu, whole.elsewhere
        if (other if are_on_cpu(self.latest) else cpu).steps < MIN_INFERENCE_STEPS:  # a trial call decides nothing
            return self.latest
        if cpu.seconds > other.seconds:
            return cpu.models
        beside = cpu.models if cpu.seconds >= NOTICED * at_s else ()
        return other.models + tuple(each for each in beside if each not in other.models)

    def _until(self, at_s: float, steps: int) -> Placements:
        is_on_cpu, seconds = are_on_cpu(self.latest), at_s - self.since[0]
        side = self.on_cpu if is_on_cpu else self.elsewhere
        side = replace(side, seconds=side.seconds + seconds, steps=side.steps + steps - self.since[1])
        if seconds >= side.longest_s:
            side = replace(side, longest_s=seconds, models=self.latest)
        on_cpu, elsewhere = (side, self.elsewhere) if is_on_cpu else (self.on_cpu, side)
        return replace(self, since=(at_s, steps), on_cpu=on_cpu, elsewhere=elsewhere)


def are_on_cpu(models: tuple[Model, ...]) -> bool:
    return all(device == "cpu" for model in models for device in model.parameters)
