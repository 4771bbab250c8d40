"""Counts the time in JAX's compiler as warm-up, and notices a function that is compiled again and again."""

from __future__ import annotations

import inspect
import weakref
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from types import CodeType, FrameType
from typing import Any

from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.jax import compat
from nbmonitor.instrument.jax.compat import COMPILING
from nbmonitor.instrument.recompiling import Recompilations
from nbmonitor.instrument.source_lines import users_line
from nbmonitor.line_profiler import usercode
from nbmonitor.patches import Patches
from nbmonitor.recording.records import Recompiled
from nbmonitor.recording.run_recorder import RunRecorder

OTHER_SHAPES = "it was called with arrays of another shape or type"
OTHER_VALUE = "it was called with a new value of a static argument"
NEW_FUNCTION = "`jax.jit` was given a new function object, which it cannot find in its cache"
NEW_OPERATIONS = "that line ran single operations in a form that JAX had not met, as with arrays of a new size"
# Judgement: a shorter trace is no warm-up. Outside `jax.jit`, flax traces each layer at each call, to check its shapes.
SHORT_TRACE_S = 0.02


@dataclass
class Compilation:
    """The compiler's work on one thread, since the last call that it served."""

    seconds: float = 0.0
    depth: int = 0
    stage_began_at: float = 0.0
    is_complete: bool = False


class Compilations:
    def __init__(self, context: HookContext) -> None:
        self._recorder = context.recorder
        self._faults = context.faults
        self.begin()

    def begin(self) -> None:
        self._under_way: dict[int, Compilation] = {}
        self._earlier: dict[CodeType, tuple[weakref.ref[Any], list[str]]] = {}
        self._compiled_at_step: dict[tuple[str, int], tuple[int, int]] = {}  # by line: its first step and its latest
        self._recompilations = Recompilations("jax")

    def listen(self, patches: Patches) -> None:
        for name, begins in ((compat.ON_BEGINNING, True), (compat.ON_ENDING, False)):
            patches.append(name.get(), partial(self._on_event, begins))

    def _on_event(self, begins: bool, event: str, *_: Any, **__: Any) -> None:
        run = self._recorder.run
        if run and event.startswith(compat.COMPILER_EVENTS) and get_ident() not in run.waits:
            self._faults.attempt(COMPILING, partial(self._stage, run, begins, event))

    def _stage(self, run: RunRecorder, begins: bool, event: str) -> None:
        """Tracing, lowering and compiling are told one by one."""
        now, thread = run.clock(), get_ident()
        work = self._under_way.setdefault(thread, Compilation())
        work.depth = max(0, work.depth + (1 if begins else -1))
        holds_up_steps = run.step_thread in (0, thread)
        is_tracing = event == compat.FIRST_COMPILER_EVENT
        if begins and work.depth == 1:
            work.stage_began_at = now
            if holds_up_steps and not is_tracing:
                run.warmup_began()
        elif not work.depth:
            began_at, work.is_complete = work.stage_began_at or now, event == compat.LAST_COMPILER_EVENT
            if is_tracing and now - began_at < SHORT_TRACE_S:
                return
            work.seconds += now - began_at
            if holds_up_steps:
                if is_tracing:
                    run.warmup_began(since=began_at)
                run.warmup_ended(now)

    def served(self, run: RunRecorder, function: Any | None, inputs: list[Any], caller: FrameType) -> None:
        """A call has gone the long way. `function` is None for a single operation."""
        work = self._under_way.get(get_ident())
        if work is None or work.depth:
            return
        del self._under_way[get_ident()]
        if not work.is_complete:
            return
        if function is None:
            self._operation_compiled(run, work.seconds, caller)
            return
        run.started_with_warmup(work.seconds)
        if (code := code_of(compat.function_under_pmap(function))) is None:
            return
        shapes = [f"{getattr(each, 'shape', '')}{getattr(each, 'dtype', '')}" for each in inputs]
        earlier, self._earlier[code] = self._earlier.get(code), (weakref.ref(function), shapes)
        is_same = earlier is not None and earlier[0]() is function
        if earlier and (is_same or usercode.is_users(code.co_filename)):
            reason = NEW_FUNCTION if not is_same else OTHER_VALUE if shapes == earlier[1] else OTHER_SHAPES
            self._recompilations.add(run, code, work.seconds, reason)
        else:  # Keras and its kin rightly compile their own function for each model, and for its last batch
            self._recompilations.forget(code)

    def _operation_compiled(self, run: RunRecorder, seconds: float, caller: FrameType) -> None:
        """A line rightly compiles many of them as it first runs, so it is counted once in each later step."""
        if not run.forwards or not (line := users_line(caller)) or not line.location:
            return
        place, step = (line.location.file, line.location.line), run.forwards
        first, latest = self._compiled_at_step.get(place, (step, step))
        self._compiled_at_step[place] = (first, step)
        if step != first:
            more = Recompiled(line.source, line.location, int(step != latest), seconds, NEW_OPERATIONS, "jax")
            self._recompilations.add_at(run, place, more)


def code_of(function: Any) -> CodeType | None:
    """As it was written, under any `partial` or transformation such as `jax.grad`."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return code_of(function.func)
    code = getattr(function, "__code__", None)
    return code if type(code) is CodeType else None
