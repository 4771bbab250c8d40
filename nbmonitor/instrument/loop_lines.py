"""What a framework makes of the samples of its loop."""

from __future__ import annotations

from abc import ABC, abstractmethod

from nbmonitor.line_profiler.stack_sample import StackSample
from nbmonitor.recording.run_recorder import Pass, RunRecorder


class LoopLines(ABC):
    @abstractmethod
    def key(self, run: RunRecorder, sample: StackSample, weight_s: float) -> str:
        """For a sample outside any wait for a batch: a line's key, or one that stands for the model."""

    def waited(self, run: RunRecorder, current: Pass, sample: StackSample, weight_s: float) -> bool:
        """For a sample inside such a wait. Returns whether it has shown the device to be idle."""
        return False
