"""Which lines of a loop make the model's input. Samples only take notes, and the polling thread reads the source."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from nbmonitor.line_profiler import data_flow
from nbmonitor.line_profiler.stack_sample import StackSample
from nbmonitor.recording.run_recorder import RunRecorder

PART = "following the results of lines"
WORTH_READING = 3  # judgement: the samples that make a line worth reading about
Place = tuple[str, int]


class FeedingLines:
    def __init__(self, run: RunRecorder) -> None:
        self.run = run
        self._callers: dict[str, tuple[Place, ...]] = {}  # by the key of each line
        self._samples = Counter[str]()

    def saw(self, key: str, sample: StackSample) -> None:
        is_lambda = sample.position.function.endswith("<lambda>")  # its line only defines it
        self._callers[key] = sample.callers[is_lambda:]
        self._samples[key] += 1

    def read_source(self, model_calls: set[Place]) -> None:
        for key, callers in list(self._callers.items()):
            line = self.run.source_lines[key]
            if line.kind in ("host", "unjitted") and self._samples[key] >= WORTH_READING:
                is_feeding = any(feeds(place, model_calls) for place in callers if place not in model_calls)
                if line.kind == "unjitted":  # an update makes the model's input too, but from its results
                    is_feeding = is_feeding and not any(feeds(call, set(callers)) for call in model_calls)
                if is_feeding != line.feeds_model:
                    self.run.line_found(key, replace(line, feeds_model=is_feeding))


def feeds(place: Place, model_calls: set[Place]) -> bool:
    return any(file == place[0] and place[1] in data_flow.lines_feeding(file, line) for file, line in model_calls)
