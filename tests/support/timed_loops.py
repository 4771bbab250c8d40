"""Loops that run for a while. This imports no library, so that each library's own process can use it."""

import time


def turns(seconds):
    """For that long after the first, and for enough steps to give a verdict even if the machine stalls."""
    yield
    ends_at, count = time.monotonic() + seconds, 0
    while (count := count + 1) <= 20 or time.monotonic() < ends_at:
        yield
