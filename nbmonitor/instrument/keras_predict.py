"""Times the calls of Keras's `predict` that are given few examples, on any back end. Each pays for a whole set-up."""

from __future__ import annotations

import sys
import weakref
from functools import partial
from typing import Any

from nbmonitor.instrument.batches import rows_of
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.private_names import PrivateName
from nbmonitor.instrument.source_lines import users_line
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.records import SmallPredictions
from nbmonitor.recording.run_recorder import RunRecorder

PART = "timing the predict of Keras"
PREDICT = PrivateName(PART, "keras.src.models.model:Trainer.predict")
FEW_EXAMPLES = 256  # a judgement: a large batch, such as a GAN's generator may be given at each step


def time_small_calls(context: HookContext, patches: Patches) -> None:
    compiled = weakref.WeakValueDictionary[int, Any]()

    def count(run: RunRecorder, seconds: float, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if id(args[0]) not in compiled:  # a model's first call also compiles it, which no change saves
            compiled[id(args[0])] = args[0]
        elif 0 < (rows_of(args[1] if args[1:] else kwargs.get("x")) or 0) <= FEW_EXAMPLES:
            seen = run.work.small_predictions or SmallPredictions()
            # Looked up ever more rarely, and not only at first, when it may be a trial's.
            line = seen.line if seen.calls.bit_count() > 1 else users_line(sys._getframe())
            run.work_described(small_predictions=SmallPredictions(seen.calls + 1, seen.seconds + seconds, line))

    def wrap(original: Function) -> Function:
        def timed_predict(*args: Any, **kwargs: Any) -> Any:
            run, began = context.recorder.run, context.recorder.clock()
            result = original(*args, **kwargs)
            if run:
                context.faults.attempt(PART, partial(count, run, run.clock() - began, args, kwargs))
            return result

        return timed_predict

    PREDICT.wrap(patches, wrap)
