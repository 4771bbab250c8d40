"""Whether the inputs of a model's call are made without its earlier results, so that they could go in together."""

from __future__ import annotations

import re
import traceback
from types import FrameType

from nbmonitor.instrument.feeding import Place, calls_around
from nbmonitor.instrument.source_lines import users_line
from nbmonitor.line_profiler import data_flow
from nbmonitor.recording.run_recorder import RunRecorder

# Libraries that call a function of the user's for each row, and the words in the names of their functions that do so.
FOR_EACH_ROW = re.compile(r"(pandas|polars|datasets|numpy)\..*:.*(apply|map|vectorize)")


class Independence:
    def __init__(self, run: RunRecorder) -> None:
        self._run = run
        self._places: list[Place] = []

    def model_called(self, frame: FrameType) -> None:
        stack = (f"{each.f_globals.get('__name__')}:{each.f_code.co_name}" for each, _ in traceback.walk_stack(frame))
        self._run.work_described(call=users_line(frame), independent=any(map(FOR_EACH_ROW.match, stack)) or None)
        self._places = list(calls_around(frame).values())

    def read_source(self) -> None:
        """On the polling thread."""
        places, self._places = self._places, []
        answers = {data_flow.is_independent(*place) for place in places} - {None}
        if answers:
            self._run.work_described(independent=all(answers))
