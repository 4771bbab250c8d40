"""Copies a thread's stack as plain values.

A frame that we held while its function returned would keep that function's variables alive, and so a file of the
user's open. Each copy is therefore made by built-in iterators alone, between which Python never switches threads.
"""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, chain, compress, repeat, starmap, takewhile, tee
from operator import attrgetter, is_not, itemgetter, methodcaller
from types import CodeType, FrameType
from typing import Any

# For each frame, innermost first: its code, its instruction's offset, its line and its module's variables.
Stack = list[tuple[CodeType, int, int | None, dict[str, Any]]]

_FIELDS = attrgetter("f_code", "f_lasti", "f_lineno", "f_globals")
_ONCE = [()]

# Set while the extension is loaded. A copy ends below this code: the kernel's own twenty frames would double its cost.
runs_cells: CodeType | None = None


def _outwards(innermost: Iterable[Any]) -> Iterator[Any]:
    entries, again = tee(map(_FIELDS, takewhile(bool, accumulate(chain(innermost, repeat("f_back")), getattr))))
    return compress(entries, takewhile(bool, map(partial(is_not, runs_cells), map(itemgetter(0), again))))


def stack_from(frame: FrameType) -> Stack:
    return list(_outwards([frame]))


def stack_of_thread(ident: int) -> Stack:
    """Empty if that thread has ended."""
    frames = _outwards(map(methodcaller("get", ident), starmap(sys._current_frames, _ONCE)))
    # A collection would run finalizers meanwhile, and can deadlock 3.11: https://github.com/python/cpython/issues/106883
    was_on: list[bool] = []
    pause = chain(map(was_on.append, starmap(gc.isenabled, _ONCE)), starmap(gc.disable, _ONCE))
    resume = starmap(gc.enable, compress(_ONCE, was_on))
    try:
        return list(filter(None, chain(pause, frames, resume)))
    finally:
        list(resume)  # does nothing unless the copy failed
