"""Whether a signal of ours could reach the user's program. Where that cannot be ruled out, none is sent."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import sys
import threading
from collections.abc import Callable
from itertools import islice
from typing import Any

from nbmonitor.patches import Function, Patches

# Linux raises a CPU timer's signal outside system calls once it has CONFIG_POSIX_CPU_TIMERS_TASK_WORK.
FIRST_SAFE_KERNELS = {"x86_64": (5, 10), "aarch64": (6, 1)}
GVISOR_BUILD = "Sun Jan 10 15:06:54 PST 2016"  # whichever release it claims to be

HANDLED = "another handler for SIGURG is installed"
BLOCKED = "the program blocks signals"
WAKES_UP = "the program has a wake-up descriptor for signals, as asyncio's signal handlers do"

_set_wakeup_fd = sys.modules["_signal"].set_wakeup_fd


def danger_of_system() -> str | None:
    if sys.platform != "linux":
        return "this system is not Linux"
    system = os.uname()
    if GVISOR_BUILD in system.version or "gvisor" in system.release:
        return "under gVisor a timer signal may interrupt system calls"
    release = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    first_safe = FIRST_SAFE_KERNELS.get(system.machine)
    if first_safe is None or release < first_safe:
        return "on this kernel a timer signal may interrupt system calls"
    return None


def danger_of_program(ours: Function) -> str | None:
    if threading.current_thread() is not threading.main_thread():
        return "the monitor was started outside the main thread"
    handler = signal.getsignal(signal.SIGURG)
    # Python does not know of a handler that a C or Go library has installed.
    if handler is not ours and (handler is not signal.SIG_DFL or ctypes.pythonapi.PyOS_getsig(signal.SIGURG)):
        return HANDLED
    if signal.SIGURG in signal.pthread_sigmask(signal.SIG_BLOCK, ()):
        return BLOCKED
    return WAKES_UP if has_wakeup_descriptor() else None


def has_wakeup_descriptor() -> bool:
    """Python writes every signal to it. It can be read only by replacing it, so what arrives meanwhile is passed on."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with open(reader, "rb", buffering=0) as caught, open(writer, "wb", buffering=0):
        swapped = [writer]
        try:
            swapped.extend(islice(map(_set_wakeup_fd, swapped), 2))  # there and back in one call, so never half done
        finally:
            if len(swapped) == 2:  # theirs has been closed, and cannot be put back
                _set_wakeup_fd(-1)
        if swapped[1] >= 0 and (numbers := caught.read(64)):
            os.write(swapped[1], numbers)
    return swapped[1] >= 0


def watch_for_danger(patches: Patches, ours: Function, give_way: Callable[[str], None]) -> None:
    """Calls `give_way` just before the program makes our signal unsafe, so that not even one reaches it."""

    def before(is_dangerous: Callable[..., bool], reason: str) -> Callable[[Function], Function]:
        def wrap(original: Function) -> Function:
            def change(*args: Any, **kwargs: Any) -> Any:
                if threading.current_thread() is threading.main_thread() and is_dangerous(*args, None, None):
                    give_way(reason)
                return original(*args, **kwargs)

            return change

        return wrap

    def handles(number: object, *_: object) -> bool:
        return number == signal.SIGURG

    def keeping_ours(original: Function) -> Function:
        """Lightning sets every handler anew after a fit. Setting ours again would let it interrupt system calls."""
        watched = before(handles, HANDLED)(original)

        def change(*args: Any, **kwargs: Any) -> Any:
            changes_nothing = len(args) == 2 and handles(args[0]) and args[1] is ours is signal.getsignal(signal.SIGURG)
            return ours if changes_nothing else watched(*args, **kwargs)

        return change

    def blocks(how: object, mask: object, *_: object) -> bool:
        is_listed = isinstance(mask, set | frozenset | list | tuple | range)  # or looking would use it up
        return how != signal.SIG_UNBLOCK and (not is_listed or signal.SIGURG in mask)  # type: ignore[operator]

    # The functions of `signal` call these, also where the user has imported them by name.
    patches.wrap(sys.modules["_signal"], "signal", keeping_ours)
    patches.wrap(sys.modules["_signal"], "pthread_sigmask", before(blocks, BLOCKED))
    patches.wrap(signal, "set_wakeup_fd", before(lambda descriptor, *_: descriptor != -1, WAKES_UP))
