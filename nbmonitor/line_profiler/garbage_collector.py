"""Whether the garbage collector may have interrupted C code.

Before Python 3.12, any allocation can start a collection, whose callbacks and finalizers let signal handlers run.
"""

from __future__ import annotations

import ctypes
import gc
import sys

SEARCHED_WORDS = 512  # the collector's state lies well inside these, and the interpreter's goes on far beyond them


def collecting_flag() -> ctypes.c_int:
    """True for as long as a collection lasts. Python keeps it just before its lists `gc.garbage` and `gc.callbacks`."""
    if sys.version_info >= (3, 12):
        return ctypes.c_int(0)
    interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))()
    words = list((ctypes.c_void_p * SEARCHED_WORDS).from_address(interpreter))
    return ctypes.c_int.from_address(interpreter + (words.index(id(gc.callbacks)) - 2) * ctypes.sizeof(ctypes.c_void_p))
