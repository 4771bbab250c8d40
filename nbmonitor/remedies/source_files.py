"""The files that a data set's items are read from, so that a cache notices when one is written anew."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import psutil

from nbmonitor.faults import raise_if_users

NO_DATA_FOLDERS, NO_DATA_SUFFIXES = ("/proc/", "/sys/", "/dev/"), (".py", ".pyc", ".so")
MANY = 3  # a judgement: so many names at one place of a path stand for all that may be there
TIMED_FILES = 256  # a judgement: enough to tell what looking at a file costs


@contextlib.contextmanager
def files_read() -> Iterator[set[str]]:
    """Only for a process that ends soon, since an audit hook cannot be taken off."""
    paths: set[str] = set()
    process, is_over = psutil.Process(), threading.Event()

    def note_pythons(event: str, details: tuple[Any, ...]) -> None:
        is_read = event == "open" and details[2] & os.O_ACCMODE == os.O_RDONLY
        if is_read and not is_over.is_set() and not isinstance(details[0], int):
            paths.add(os.path.abspath(os.fsdecode(details[0])))

    def open_now() -> set[str]:
        return {each.path for each in process.open_files() if getattr(each, "mode", "r") == "r"}

    def note_native(inherited: set[str]) -> None:
        """Libraries such as OpenCV open files where no hook sees it."""
        while not is_over.is_set():
            with contextlib.suppress(OSError, psutil.Error):  # a file was closed while it was looked at
                paths.update(open_now() - inherited)

    sys.addaudithook(note_pythons)
    watcher = threading.Thread(target=note_native, args=(open_now(),))
    watcher.start()
    try:
        yield paths
    finally:
        is_over.set()
        watcher.join()


def files_behind(handles: Iterable[Any]) -> set[str]:
    """Of those that the data set keeps open, as it may an HDF5 file."""
    names = (getattr(each, "filename", None) or getattr(each, "name", None) for each in handles if _only_reads(each))
    return {os.path.abspath(name) for name in names if isinstance(name, str)}


def _only_reads(handle: Any) -> bool:
    return getattr(handle, "mode", None) in ("r", "rb")


def patterns_for(paths: Iterable[str], items: int) -> tuple[str, ...]:
    """For `glob`. The paths are those of only so many items, and the patterns should find those of all."""
    alike = defaultdict[tuple[int, str], list[Path]](list)
    for path in map(Path, filter(_may_change, paths)):
        alike[len(path.parts), path.suffix].append(path)
    patterns = set()
    for (_, suffix), group in alike.items():
        *folders, names = (len(set(place)) for place in zip(*(path.parts for path in group), strict=True))
        for path in group:
            steps = zip(path.parent.parts, folders, strict=True)
            folder = ("*" if count >= MANY else glob.escape(step) for step, count in steps)
            name = "*" + glob.escape(suffix) if names >= min(MANY, items) else glob.escape(path.name)
            patterns.add(os.path.join(*folder, name))
    return tuple(sorted(patterns))


def _may_change(path: str) -> bool:
    """Kaggle's input, for one, is mounted read-only."""
    is_data = not path.startswith(NO_DATA_FOLDERS) and not path.endswith(NO_DATA_SUFFIXES) and os.path.isfile(path)
    return is_data and not os.statvfs(path).f_flag & os.ST_RDONLY


def stamp(patterns: Iterable[str]) -> int:
    """Changes when one of those files is written, added or removed."""
    return sum(stamp for pattern in patterns for stamp in _stamps(pattern))


def stamping_s(patterns: Iterable[str], items: int) -> float:
    """A pattern with many files is taken to have one for each item."""
    seconds = 0.0
    for pattern in patterns:
        began_at = time.perf_counter()
        stamps = _stamps(pattern)
        next(stamps, None)  # which lists the whole folder
        listed_at = time.perf_counter()
        has_many = len(list(itertools.islice(stamps, TIMED_FILES))) == TIMED_FILES
        seconds += listed_at - began_at + (time.perf_counter() - listed_at) * max(1.0, has_many * items / TIMED_FILES)
    return seconds


def _stamps(pattern: str) -> Iterator[int]:
    for path in glob.iglob(pattern):
        try:
            status = os.stat(path)
        except OSError as error:  # it has just been removed, or its storage is out of reach
            raise_if_users(error)
            continue
        yield hash((path, status.st_mtime_ns, status.st_size, status.st_ino))
