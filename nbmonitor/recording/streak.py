"""Batches in a row that are only timed and counted, because their steps are short."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from nbmonitor.recording.tally import LoaderTally

if TYPE_CHECKING:
    from nbmonitor.recording.meter import RunMeter


@dataclass(slots=True, eq=False)
class Streak:
    """All that such a batch touches, in one object: between two steps, each further object falls out of the caches."""

    meter: RunMeter
    owner: object = None  # the hook that counts into it; nested monitors each have their own
    thread: int = 0
    rows: int = 0  # in each batch, or 0 where they are added to `samples` one by one
    until: float = 0.0
    allowed: int = 0
    left: int = 0
    began_at: float = 0.0
    answered_at: float = 0.0
    asked_at: float = 0.0
    waited_s: float = 0.0
    samples: int = 0

    @property
    def batches(self) -> int:
        return self.allowed - self.left

    @property
    def is_waiting(self) -> bool:
        return self.asked_at > self.answered_at

    def stop(self) -> None:
        self.until = 0.0

    def add_to(self, tally: LoaderTally) -> None:
        tally.batches += self.batches
        tally.samples += self.batches * self.rows + self.samples
        tally.wait.host_s += self.waited_s
        tally.step_s += self.answered_at - self.began_at - self.waited_s
