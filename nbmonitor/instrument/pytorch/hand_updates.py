"""Finds a training that updates its weights with no optimizer, and reports a step for each of its backward passes."""

from __future__ import annotations

import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

from torch import Tensor

from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.pytorch import compat
from nbmonitor.line_profiler import usercode
from nbmonitor.line_profiler.names import variables
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.run_recorder import RunRecorder

# torch counts the changes to a tensor, but not those that are made through `.data`.
THROUGH_DATA = re.compile(r"^[^#\n]*\w\.data(\s*[-+]?=(?!=)|\.(add|sub)_\().*\.grad\b", re.MULTILINE)
MAX_NODES = 5000  # bounds the walk of a graph to a few milliseconds


class HandUpdates:
    """Its hook is in place from the start of a run until an optimizer takes a step."""

    def __init__(
        self,
        context: HookContext,
        found: Callable[[list[Tensor]], None],
        updated: Callable[[RunRecorder, int], None],
    ) -> None:
        self._context = context
        self._found, self._updated = found, updated
        self._patches = Patches()
        self._is_allowed = False
        self.begin()

    def install(self, patches: Patches) -> None:
        def allow(is_allowed: bool) -> None:
            self._is_allowed = is_allowed
            self.begin()

        patches.on_undo(lambda: allow(False))
        allow(True)

    def begin(self) -> None:
        self.stop()
        self._passes = self._passes_in_run = 0
        self._versions: dict[int, int] = {}  # by id: torch refuses to swap a tensor that has even a weak reference
        self._is_found = False
        if self._is_allowed:
            compat.BEFORE_BACKWARD.wrap(self._patches, self._wrap)

    def stop(self) -> None:
        self._patches.undo()

    def _wrap(self, original: Function) -> Function:
        def before_backward(*args: Any, **kwargs: Any) -> Any:
            self._note(sys._getframe(1))
            return original(*args, **kwargs)

        return compat.uncompiled(before_backward, callees=False)

    @compat.uncompiled
    def _note(self, caller: FrameType) -> None:
        run = self._context.recorder.run
        if run and caller.f_code.co_name == "backward":
            self._context.faults.attempt(compat.HAND_UPDATES, lambda: self._backward_begins(run, caller))

    def _backward_begins(self, run: RunRecorder, frame: FrameType) -> None:
        if self._is_found:
            self._updated(run, 1)
            return
        self._passes += 1
        self._passes_in_run += run.started_at is not None
        is_due = self._passes == 3 or self._passes.bit_count() == 1  # a graph is walked ever more rarely
        # By its second pass, nearly every training has had an optimizer's step.
        if self._passes < 2 or not is_due or not (file := _users_file(frame)):
            return
        with compat.unobserved():
            weights = _leaves(variables(frame)["tensors"])
            if run.forwards and not all(map(compat.is_parameter, weights)):
                return  # the gradients are of the model's input
            earlier, self._versions = self._versions, {id(each): compat.version_of(each) for each in weights}
        has_changed = any(version > earlier.get(key, version) for key, version in self._versions.items())
        if weights and (has_changed or THROUGH_DATA.search("".join(linecache.getlines(file)))):
            self._is_found = True
            self._found(weights)
            self._updated(run, max(1, self._passes_in_run))


def _users_file(frame: FrameType) -> str | None:
    """Of the line that called `backward`. None if a library did, or an optimizer runs that line, as L-BFGS does."""
    stack = [(str(each.f_globals.get("__name__")), each.f_code.co_filename) for each, _ in traceback.walk_stack(frame)]
    file = next((file for module, file in stack if not module.startswith("torch.")), "")
    in_optimizer = any(module.startswith("torch.optim.") for module, _ in stack)
    return file if usercode.is_users(file) and not in_optimizer else None


def _leaves(losses: Iterable[Any]) -> list[Tensor]:
    nodes = [loss.grad_fn for loss in losses if issubclass(type(loss), Tensor) and loss.grad_fn]
    seen = set(nodes)
    for node in nodes:
        earlier = {each for each, _ in node.next_functions if each and len(seen) < MAX_NODES} - seen
        seen |= earlier
        nodes += earlier
    return [node.variable for node in nodes if type(node).__name__ == "AccumulateGrad"]
