"""Loops that run for a while. This imports no library, so that each library's own process can use it."""

import time

LEAST_TURNS = 20
LONGEST_TURN_S = 0.25  # a run ends at its last step, so a stall after that must not use up the time


def turns(seconds):
    """For that long after the first, and for enough steps to give a verdict even if the machine stalls."""
    yield
    count = 0
    while (count := count + 1) <= LEAST_TURNS or seconds > 0:
        began_at = time.monotonic()
        yield
        seconds -= min(LONGEST_TURN_S, time.monotonic() - began_at)
