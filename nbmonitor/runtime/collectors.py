"""What feeds the recorder while a monitor runs: hooks, probes, the polling thread and child processes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial

from nbmonitor.accelerators.devices import Devices
from nbmonitor.faults import Faults
from nbmonitor.host.heap import HeapTrimmer
from nbmonitor.instrument.hooks import Hooks
from nbmonitor.recording import children
from nbmonitor.recording.recorder import Recorder
from nbmonitor.runtime.poller import Poller
from nbmonitor.runtime.probes import Probes
from nbmonitor.settings import Settings

POLLING = "polling"


class Collectors:
    def __init__(
        self,
        recorder: Recorder,
        faults: Faults,
        settings: Callable[[], Settings],
        ranks_here: int,
        tick: Callable[[], None],
    ) -> None:
        self._recorder = recorder
        self._faults = faults
        self._settings = settings
        self._heap = HeapTrimmer()
        devices = Devices(faults, self._interval_s)
        self.hooks = Hooks(recorder, faults, settings, devices.by_kind)
        self.probes = Probes(faults, devices, recorder.started_at, ranks_here)
        self.children = children.Children(recorder)
        self.poller = Poller(recorder, lambda: self.probes.read() | self.children.rates(), self._interval_s, tick)

    def open(self, in_forked_rank: Callable[[int, int], None]) -> None:
        """Nothing is changed before this, so `close` can undo a start that was interrupted anywhere."""
        self.probes.open()
        self.hooks.install(in_forked_rank)
        self.children.open()

    def _interval_s(self) -> float:
        return self._settings().interval

    def collect(self, scope: str, busy: bool) -> None:
        self.hooks.collect()
        if (run := self._recorder.run) and run.started_at is not None:
            self._faults.attempt("handing back free memory", partial(self._heap.check, run.clock()))
        self._faults.attempt(children.PART, partial(self.children.follow, scope))
        self._faults.attempt(POLLING, self.poller.poll if busy else self.poller.rest)

    def end_run(self, scope: str) -> None:
        self.hooks.end()
        self._faults.attempt(children.PART, partial(self.children.follow, scope))
        if self._recorder.has_started:
            self._faults.attempt(POLLING, self.poller.poll)

    def describe_machine(self) -> None:
        describe = partial(self.probes.machine, self._settings().time_limit_hours)
        self._recorder.machine = self._faults.attempt("describing the machine", describe) or self._recorder.machine

    def close(self) -> None:
        with contextlib.ExitStack() as undoing:  # all of it, even if some of it fails
            for undo in (self.children.close, self.probes.close, self.poller.stop, self.hooks.undo):
                undoing.callback(undo)
