"""CPU, memory and reads of this process and its descendants. Each probe stands or fails alone."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import TypeVar

import psutil

from nbmonitor.faults import raise_if_users
from nbmonitor.host.cgroup import Cgroup
from nbmonitor.host.stopwatch import queued_s
from nbmonitor.line_profiler.usercode import is_users
from nbmonitor.recording import series
from nbmonitor.recording.series import Readings

T = TypeVar("T")
LASTING_S = 2.0  # judgement: a child that lives this long may be a training script
LIST_EVERY_S = 5.0  # judgement: processes are listed this often even if none seems to have started
SHM = "/dev/shm"
CHANGE_BYTES = 16 * 2**20  # half of the least growth that counts as a leak
RARE_READING_BUDGET = 0.001  # of one core, for each costly reading: a tenth of what all of nbmonitor may take


def usable_cores(cgroup: Cgroup) -> float | None:
    affinity = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return min((n for n in (cgroup.cores(), affinity, os.cpu_count()) if n), default=None)


def _unmonitored_script(command: list[str]) -> list[str]:
    names = [os.path.basename(word) for word in command]
    if not names or not names[0].lower().startswith("python") or "nbmonitor" in names:
        return []
    return [name for word, name in zip(command, names, strict=True) if name.endswith(".py") and is_users(word)][:1]


def _newest_pid() -> str | None:
    """None where the system does not say: gVisor always gives 0."""
    try:
        with open("/proc/loadavg", "rb", buffering=0) as file:
            return file.read(128).decode().split()[4].lstrip("0") or None
    except (OSError, ValueError, IndexError) as error:
        raise_if_users(error)
        return None


def _ended_children_s() -> float:
    times = os.times()
    return times.children_user + times.children_system


class Family:
    """Our descendants. Only new process ids are looked up, which costs far less than `children()`."""

    def __init__(self) -> None:
        self.own = psutil.Process()
        self._seen: set[int] = set()
        self._members: dict[int, psutil.Process] = {}
        self._young: dict[int, float] = {}  # when each is old enough to be asked what it runs
        self.scripts: deque[str] = deque(maxlen=1)
        self._listed: tuple[str | None, float] = (None, 0.0)  # the newest process then, and when

    def refresh(self) -> None:
        # Listing the processes trades the GIL with the training thread once for each of them.
        newest, now = _newest_pid(), time.perf_counter()
        if newest is None or newest != self._listed[0] or now - self._listed[1] > LIST_EVERY_S:
            self._listed = (newest, now)
            self._find_members()
        for pid in [pid for pid, due_at in self._young.items() if due_at <= now]:
            del self._young[pid]
            with contextlib.suppress(psutil.Error, KeyError):
                if (command := self._members[pid].cmdline()) != self.own.cmdline():  # as a forked worker's is
                    self.scripts.extend(_unmonitored_script(command))

    def _find_members(self) -> None:
        pids = set(psutil.pids())
        members = {pid: process for pid, process in self._members.items() if pid in pids}
        for pid in sorted(pids - self._seen):
            try:
                process = psutil.Process(pid)
                parent = process.ppid()
            except psutil.Error:
                continue
            if parent == self.own.pid or parent in members:
                members[pid] = process
                self._young[pid] = time.perf_counter() + LASTING_S
        self._seen, self._members = pids, members

    def __len__(self) -> int:
        return len(self._members)

    def total(self, read: Callable[[psutil.Process], float], read_ended: Callable[[], float]) -> float | None:
        """Of a count that a parent inherits. None if a child ended meanwhile, and so counted twice or not at all."""
        ended_s = _ended_children_s()
        count = read_ended() + sum(self.each(read))
        return count if ended_s == _ended_children_s() else None

    def each(self, read: Callable[[psutil.Process], T]) -> Iterator[T]:
        for process in list(self._members.values()):
            try:
                yield read(process)
            except psutil.Error:  # it has ended, and its parent has inherited its counts
                continue


class Rate:
    """A counter's growth a second. None at first, when there is nothing to compare it with."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None

    def __call__(self, count: float | None) -> float | None:
        if count is None:
            return None
        now = time.perf_counter()
        last, self._last = self._last, (now, count)
        return None if last is None or now <= last[0] else max(0.0, count - last[1]) / (now - last[0])


def _idle_s() -> float:
    """Of the cores that we may run on. It is 0 where the system keeps no such count, as under gVisor."""
    if not hasattr(os, "sched_getaffinity"):
        return 0.0
    ours = os.sched_getaffinity(0)
    return sum(core.idle + core.iowait for number, core in enumerate(psutil.cpu_times(percpu=True)) if number in ours)


class Cpu:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._main, self._workers, self._queued, self._free = Rate(), Rate(), Rate(), Rate()

    def __call__(self) -> Readings:
        self._family.refresh()
        workers_s = self._family.total(lambda process: sum(process.cpu_times()[:4]), _ended_children_s)
        return {
            series.CPU_WORKERS: self._workers(workers_s),
            series.CPU_FREE: self._free(_idle_s() or None),
            series.CPU_QUEUED: self._queued(queued_s("/proc/self/schedstat")),
            series.CPU_MAIN: self._main(time.process_time()),
        }


class Reads:
    """Bytes read, cached files and network mounts included: a block device's counter sees neither."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._rate = Rate()

    def __call__(self) -> Readings:
        try:
            total = self._family.total(self._read_bytes, lambda: self._read_bytes(self._family.own))
        except (AttributeError, ValueError, psutil.Error):  # macOS and gVisor keep no such counts
            return {series.READS: None}
        return {series.READS: self._rate(total)}

    @staticmethod
    def _read_bytes(process: psutil.Process) -> int:
        counters = process.io_counters()
        return int(getattr(counters, "read_chars", counters.read_bytes))


class Ram:
    """Memory in use against the tightest limit: the container's, or else the machine's."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self.used_bytes: float | None = None  # at the latest reading

    def limit_bytes(self) -> int:
        machine_bytes = psutil.virtual_memory().total
        return min(machine_bytes, self._cgroup.memory_limit_bytes() or machine_bytes)

    @functools.cached_property
    def _is_confined(self) -> bool:
        return self.limit_bytes() < int(psutil.virtual_memory().total)

    def __call__(self) -> Readings:
        if self._is_confined:
            self.used_bytes = self._cgroup.memory_used_bytes()
        else:
            machine = psutil.virtual_memory()
            self.used_bytes = machine.total - machine.available
        return {series.RAM: self.used_bytes}


class ProcessMemory:
    """Who holds the memory. Workers count only pages of their own, which are costly to read and so read rarely."""

    def __init__(self, family: Family, ram: Ram) -> None:
        self._family = family
        self._ram = ram
        self._workers_bytes: int | None = None
        self._had_workers = False
        self._began_at = time.perf_counter()
        self._due_at = self._earliest_at = 0.0
        self._then = (0, 0.0)  # the number of workers at their last reading, and all the memory in use

    def __call__(self) -> Readings:
        now, workers, used_bytes = time.perf_counter(), len(self._family), self._ram.used_bytes or 0.0
        has_changed = workers != self._then[0] or abs(used_bytes - self._then[1]) >= CHANGE_BYTES
        are_new, self._had_workers = not self._had_workers, bool(workers)
        if workers and are_new:  # reading their pages now would slow their start, and they may be gone by the next poll
            self._workers_bytes, self._then = None, (0, used_bytes)
        elif not workers or now >= (self._earliest_at if has_changed else self._due_at):
            began_s, self._then = time.thread_time(), (workers, used_bytes)
            self._workers_bytes = sum(self._family.each(lambda process: process.memory_full_info().uss))
            rare_s = (time.thread_time() - began_s) / RARE_READING_BUDGET
            self._due_at = now + rare_s
            # Sooner while the monitor is young, so that a fast leak is seen before it is too late.
            self._earliest_at = now + min(rare_s, max(rare_s / 20, (now - self._began_at) / 10))
        return {
            series.RAM_MAIN: self._family.own.memory_info().rss,
            series.RAM_WORKERS: self._workers_bytes,
            series.MODULES: len(sys.modules),
        }


def shm_limit_bytes() -> int | None:
    return (shutil.disk_usage(SHM).total or None) if os.path.isdir(SHM) else None


def read_shm() -> Readings:
    return {series.SHM: shutil.disk_usage(SHM).used if os.path.isdir(SHM) else None}


class Disk:
    """Room in the working directory. Asked rarely, since on a mounted drive that can be slow."""

    def __init__(self) -> None:
        self._readings: Readings = {}
        self._due_at = 0.0

    def __call__(self) -> Readings:
        began = time.perf_counter()
        if began >= self._due_at:
            try:
                usage = shutil.disk_usage(".")
                self._readings = {series.DISK_USED: usage.used, series.DISK_FREE: usage.free} if usage.total else {}
            except OSError as error:  # the folder has been deleted
                raise_if_users(error)
                self._readings = {}
            self._due_at = began + (time.perf_counter() - began) / RARE_READING_BUDGET
        return self._readings
