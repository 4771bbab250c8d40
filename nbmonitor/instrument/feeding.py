"""Which lines of a loop make the model's input. Samples only take notes, and the polling thread reads the source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from types import CodeType, FrameType

from nbmonitor.line_profiler import data_flow
from nbmonitor.line_profiler.names import user_frames
from nbmonitor.line_profiler.operands import works_for_call
from nbmonitor.line_profiler.stack_sample import StackSample
from nbmonitor.recording.records import SourceLine
from nbmonitor.recording.run_recorder import RunRecorder

PART = "following the results of lines"
WORTH_READING = 3  # judgement: the samples that make a line worth reading about
Place = tuple[str, int]  # a file and a line
CallSites = dict[tuple[CodeType, int], Place]  # by their code and their instruction's offset


class FeedingLines:
    def __init__(self, run: RunRecorder) -> None:
        self.run = run
        self.callers: dict[str, CallSites] = {}  # by the key of each line
        self._samples = Counter[str]()

    def saw(self, key: str, sample: StackSample) -> None:
        is_lambda = sample.position.function.endswith("<lambda>")  # its line only defines it
        self.callers[key] = dict(zip(sample.calls[is_lambda:], sample.callers[is_lambda:], strict=True))
        self._samples[key] += 1

    def rule_out(self, key: str) -> None:
        self.callers.pop(key, None)
        if (line := self.run.source_lines[key]).feeds_model:
            self.run.line_found(key, replace(line, feeds_model=False))

    def read_source(self, model_calls: CallSites) -> None:
        for key, callers in list(self.callers.items()):
            line = self.run.source_lines[key]
            if self._samples[key] >= WORTH_READING and (judged := _judged(line, callers, model_calls)) != line:
                self.run.line_found(key, judged)


def _judged(line: SourceLine, callers: CallSites, model_calls: CallSites) -> SourceLine:
    places, model_places = set(callers.values()), set(model_calls.values())
    if line.kind == "cpu-tensors" and model_places and any(_goes_through_items(each, model_places) for each in places):
        line = replace(line, kind="host")  # its time is Python's, which no GPU would shorten
    if line.in_step or line.kind not in ("host", "unjitted"):
        return line
    is_feeding = any(feeds(place, model_places) for place in places - model_places)
    if line.kind == "unjitted":  # an update makes the model's input too, but from its results
        return replace(line, feeds_model=is_feeding and not any(feeds(call, places) for call in model_places))
    return replace(line, feeds_model=is_feeding or _makes_an_argument(callers, model_calls))


def _makes_an_argument(callers: CallSites, model_calls: CallSites) -> bool:
    """On the model's own line, as in `step(get_batch())` or `for x in batches(): step(x)`."""
    return any(
        code is model_code and works_for_call(code, offset, model_offset)
        for code, offset in callers
        if (code, offset) not in model_calls
        for model_code, model_offset in model_calls
    )


def _goes_through_items(place: Place, model_places: set[Place]) -> bool:
    return data_flow.goes_through_items(*place, {line for file, line in model_places if file == place[0]})


def feeds(place: Place, model_places: Iterable[Place]) -> bool:
    return any(file == place[0] and place[1] in data_flow.lines_feeding(file, line) for file, line in model_places)


def calls_around(frame: FrameType) -> CallSites:
    """The user's, from that frame outwards."""
    return {(each.f_code, each.f_lasti): (each.f_code.co_filename, each.f_lineno) for each in user_frames(frame)}
