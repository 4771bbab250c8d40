"""How much the machine itself disturbs a timed test. A virtual one can lose its cores to others for half a minute."""

import time

import psutil

NAP_S = 0.001
LATE_S = 0.0003  # a quiet machine wakes about 0.1 ms late
MOST_WAITING_S = 60.0  # in all, so that a machine that is never quiet still runs every test


def waking_late_s(naps=40):
    began = time.perf_counter()
    for _ in range(naps):
        time.sleep(NAP_S)
    return (time.perf_counter() - began) / naps - NAP_S


def stolen_s():
    """The time for which the cores of this virtual machine have been kept waiting."""
    return getattr(psutil.cpu_times(), "steal", 0.0)


class Patience:
    def __init__(self):
        self._left_s = MOST_WAITING_S

    def wait_for_quiet(self):
        """Returns how late the machine wakes by then."""
        late_s = waking_late_s()
        while late_s > LATE_S and self._left_s > 0:
            began = time.monotonic()
            late_s = waking_late_s(naps=500)  # one quiet moment does not end a disturbance
            self._left_s -= time.monotonic() - began
        return late_s
