"""Whether JAX's device still has work, told from whether its latest results are ready. Asking never waits."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from nbmonitor.faults import raise_if_users
from nbmonitor.line_profiler.attributes import attributes_of
from nbmonitor.line_profiler.stack_sample import DeviceWork

MAX_DEPTH = 8  # bounds the search through nested containers


class Backlog:
    def __init__(self) -> None:
        self._process = os.getpid()
        # Kept apart, because on the CPU a small operation overtakes a step that it does not depend on.
        self._of_step: tuple[weakref.ref[Any], ...] = ()
        self._of_other: tuple[weakref.ref[Any], ...] = ()

    def queued(self, first: Any, last: Any, is_step: bool) -> None:
        """Takes the first and the last of a call's results, since the user may drop either the loss or the state."""
        if is_step:
            self._of_step = (weakref.ref(first), weakref.ref(last))
        else:
            self._of_other = (weakref.ref(first), weakref.ref(last))

    def work(self) -> DeviceWork | None:
        """From any thread. None if the step's results were all donated to a call that has not returned yet."""
        if os.getpid() != self._process:  # in a forked worker, JAX's locks may be held for good
            return None
        of_step, of_other = ([_is_ready(each) for each in refs] for refs in (self._of_step, self._of_other))
        if False in of_step or False in of_other:
            return DeviceWork.STEP if False in of_step else DeviceWork.OTHER
        return DeviceWork.NONE if True in of_step else None


def _is_ready(reference: weakref.ref[Any]) -> bool | None:
    if (array := reference()) is not None:
        try:
            return bool(array.is_ready())
        except RuntimeError as error:  # it has been donated or deleted
            raise_if_users(error)
    return None


def ends_of(output: Any, array_type: type) -> list[Any] | None:
    """The first and the last array that a call's output stores."""
    first = _nearest(output, array_type, iter, MAX_DEPTH)
    return None if first is None else [first, _nearest(output, array_type, reversed, MAX_DEPTH)]


def _nearest(value: Any, array_type: type, order: Callable[[Any], Iterator[Any]], depth: int) -> Any:
    kind = type(value)
    if kind is array_type:
        return value
    parts = value if issubclass(kind, (tuple, list)) else (value if kind is dict else attributes_of(value)).values()
    for part in order(parts) if depth else ():
        if (found := part if type(part) is array_type else _nearest(part, array_type, order, depth - 1)) is not None:
            return found
    return None
