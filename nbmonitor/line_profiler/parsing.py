"""Parses the user's source on a thread of ours, so that their own program cannot notice."""

from __future__ import annotations

import ast
import re
import time

from nbmonitor.line_profiler.garbage_collector import collecting_flag

TRIES, PAUSE_S = 100, 0.001  # a judgement; bounded, since this very thread may be inside a collection
# Python warns of a wrong escape, and of a number that runs into a keyword, each time that it parses one.
ESCAPE = re.compile(r"""\\(N\{[^}\n]*\}|[\\'"]|(?!\r?\n))""")
BEFORE_KEYWORD = re.compile(r"\b\d[\d.]*(?=(and|else|for|if|in|is|not|or)\b)")


def parse(source: str) -> ast.AST | None:
    """Every statement keeps its lines, but not the text of its strings. None if it cannot be parsed."""
    source, collecting = BEFORE_KEYWORD.sub(r"\g<0> ", ESCAPE.sub("_", source)), collecting_flag()
    for _ in range(TRIES):
        try:
            # Up to Python 3.11.7, a parse makes another one raise if a collection has interrupted that one:
            # https://github.com/python/cpython/issues/106905. No thread can run between this check and this call.
            if not collecting.value:
                return compile(source, "<source>", "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        except SystemError:  # ours was the one
            pass
        except (SyntaxError, ValueError, RecursionError):  # the file has been edited since it began to run
            return None
        time.sleep(PAUSE_S)
    return None
