"""The training process's side of the workers: gives each a reporter, and reads what they report."""

from __future__ import annotations

import contextlib
import itertools
import json
import multiprocessing
import os
import pkgutil
import threading
import types
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from typing import Any

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.private_names import PrivateName
from nbmonitor.instrument.pytorch.compat import IN_WORKERS
from nbmonitor.instrument.pytorch.in_worker import WorkerLoop
from nbmonitor.instrument.pytorch.repeats import Signatures
from nbmonitor.line_profiler.stack_sample import CodePosition
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.run_recorder import MAX_LOADERS, Pass, RunRecorder
from nbmonitor.recording.tally import Load


class _TorchsLoop:
    """Pickles as torch's own loop, whose name leads to ours in this process."""

    def __init__(self, loop: Function) -> None:
        self._name = f"{loop.__module__}:{loop.__name__}"

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._name,)


class _Target:
    """What torch hands to each new process. Forked, it is called; spawned, it is pickled."""

    def __init__(self, workers: WorkerReports, original: Function) -> None:
        self._workers = workers
        self._original = original

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._workers.close_reader()
        return self._workers.loop_for_child(self._original)(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        loop: Any = _TorchsLoop(self._original) if isinstance(self._original, types.FunctionType) else self._original
        if PathFinder.find_spec("nbmonitor"):  # or the new process could not unpickle us
            loop = self._workers.loop_for_child(loop)
        return next, (iter([loop]),)


class WorkerReports:
    def __init__(self, context: HookContext) -> None:
        self._faults = context.faults
        self._settings = context.settings
        self._tokens = itertools.count(1)
        self._owners: dict[int, tuple[RunRecorder, Pass]] = {}
        self._starting = threading.local()  # a fork keeps the forking thread's
        self._pipe: tuple[Connection, Connection] | None = None
        self._unread = b""
        self._signed: tuple[RunRecorder | None, Signatures] = (None, Signatures())
        self._lock = threading.Lock()

    def install(self, worker_loop: PrivateName, patches: Patches) -> None:
        if os.name == "posix":
            worker_loop.wrap(patches, lambda original: _Target(self, original))
            patches.on_undo(self._close)

    def starting(self, run: RunRecorder) -> int | None:
        """Workers are about to start on this thread. Returns the token that they will report under."""
        self._starting.loop = None
        is_wanted = self._settings().worker_timing and os.name == "posix"
        age_s = 0.0 if run.started_at is None else run.last_at - run.started_at
        return self._faults.attempt(IN_WORKERS, lambda: self._prepare(age_s)) if is_wanted else None

    def _prepare(self, run_age_s: float) -> int:
        if self._pipe is None:
            reader, writer = self._pipe = multiprocessing.Pipe(duplex=False)
            os.set_blocking(reader.fileno(), False)
            os.set_blocking(writer.fileno(), False)
        token, writer, sample_lines = next(self._tokens), self._pipe[1], self._settings().line_sampling
        self._starting.loop = lambda loop: WorkerLoop(loop, writer, token, sample_lines, run_age_s)
        return token

    def started(self) -> None:
        self._starting.loop = None

    def loop_for_child(self, loop: Function) -> Function:
        wrap = getattr(self._starting, "loop", None)
        return wrap(loop) if wrap else loop

    def assign(self, token: int, run: RunRecorder, current: Pass) -> None:
        """Persistent workers outlive a run, and report to the one that now uses them."""
        self._owners.pop(token, None)
        self._owners[token] = (run, current)
        if len(self._owners) > 2 * MAX_LOADERS:
            del self._owners[next(iter(self._owners))]

    def collect(self) -> None:
        with self._lock:
            if self._pipe:
                self._faults.attempt(IN_WORKERS, self._read)

    def _read(self) -> None:
        assert self._pipe
        with contextlib.suppress(BlockingIOError):
            self._unread += os.read(self._pipe[0].fileno(), 1 << 20)
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            token, message = json.loads(line)
            if "fault" in message:
                raise RuntimeError(message["fault"])
            if owner := self._owners.get(token):
                (self._compare if "signature" in message else _take)(*owner, message)

    def _compare(self, run: RunRecorder, current: Pass, message: dict[str, Any]) -> None:
        """Only within a run: one that is started again from the same seed rightly draws the same."""
        if self._signed[0] is not run:
            self._signed = (run, Signatures())
        if self._signed[1].is_repeat(current.loader.name, message):
            run.loader_described(current, repeats=message["repeats"], generator=message.get("generator"))

    def close_reader(self) -> None:
        if self._pipe:
            self._pipe[0].close()

    def _close(self) -> None:
        with self._lock:
            for end in self._pipe or ():
                end.close()
            self._pipe = None


def _take(run: RunRecorder, current: Pass, message: dict[str, Any]) -> None:
    if "position" in message:
        source_lines.report_loading(run, current, CodePosition(*message["position"]), message["seconds"])
    elif "by_thread" in message:
        run.signal_lost("lines_by_thread", message["by_thread"])
    elif "own_cache" in message:
        run.loader_described(current, own_cache=message["own_cache"])
    elif "pools" in message:
        run.loader_described(current, thread_pools=message["pools"])
    else:
        run.loading_timed(current, Load(**message["load"]), message["is_first"])
