"""The only writer of a run's counters. Hooks tell it what happened, and keep no accounts of their own.

`wait_began`, `wait_ended` and `step` run for every batch, so each line in them is paid for at each step.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from threading import RLock, get_ident
from typing import Any, Literal, NamedTuple

from nbmonitor.recording.placements import Placements
from nbmonitor.recording.records import DeviceError, Loader, Model, Run, SourceLine, Work, gpu_indices_of
from nbmonitor.recording.tally import Calls, Load, LoaderTally, Masks, Mean, Tally, Wait, add_to, since

# Judgement: a longer pause outside a pass is other work, such as preparing the next fold.
GAP_S = 5.0
# Judgement: a first step on a GPU that takes longer was loading kernels. No shorter pause is looked into at all.
SLOW_FIRST_STEP_S = 0.25
# Judgement: no backlog of GPU work hides a wait that is still going on after this long.
SURELY_IDLE_S = 1.0
MAX_LOADERS = 32  # bounds the memory of a run that makes a loader for each file

# The fields of a `Run` that say why something was not measured.
Signal = Literal["no_lines", "lines_by_thread", "unseen"]


@dataclass(slots=True, eq=False)
class _Account:
    """What a run knows of one loader."""

    declared: Loader  # as its hook first described it
    loader: Loader  # with what has been learned since
    tally: LoaderTally = field(default_factory=LoaderTally)
    thread: int = 0
    ends_at_batch: int = 0  # of the pass under way, counted as `tally` counts
    began_with: tuple[int, int] = (0, 0)  # its batches and the run's updates, as its latest pass began
    is_exhausted: bool = False


class _LeftOut(NamedTuple):
    """A run's time that decides no verdict. It is replaced whole, so that a change costs one comparison to notice."""

    between_s: float = 0.0
    warmup_s: float = 0.0


@dataclass(slots=True, eq=False)
class Pass:
    """One pass over a loader. A hook hands it back with each event, and only the recorder writes to it."""

    account: _Account
    tally: LoaderTally
    wait: Wait  # that of the tally's two to which its waits now add
    depths: deque[tuple[int, int]]  # the latest readings of the queue, each after so many batches
    asked_at: float = 0.0
    delivered_at: float | None = None
    left_out: _LeftOut = field(default_factory=_LeftOut)  # the run's, as of that delivery

    @property
    def loader(self) -> Loader:
        return self.account.loader

    @property
    def is_starting(self) -> bool:
        return self.wait is self.tally.start


@dataclass(slots=True, eq=False)  # without slots, Python finds each of so many fields through a dict
class RunRecorder:
    """One cell, block or script. It becomes a run with its first batch or step. Anyone may read its public fields."""

    name: str
    clock: Callable[[], float]
    in_cell: bool = True  # or in a block or script; or else it is the time between two cells
    opened_at: float = 0.0
    started_at: float | None = None
    last_at: float = -math.inf  # when the run last moved on
    updated_at: float = 0.0
    resumed_at: float = 0.0  # after a gap or a warm-up
    updates: int = 0
    forwards: int = 0
    step_thread: int = 0
    waits: dict[int, Pass] = field(default_factory=dict)  # those under way, by thread
    latest_pass: Pass | None = None
    warming_up_since: float | None = None
    models: tuple[Model, ...] = ()
    gpu_kind: str = Run.gpu_kind
    gpu_indices: list[int] = field(default_factory=list)
    source_lines: dict[str, SourceLine] = field(default_factory=dict)
    lost_signals: dict[Signal, str] = field(default_factory=dict)
    work: Work = field(default_factory=Work)
    _work_lock: RLock = field(default_factory=RLock)
    _calls: Calls = field(default_factory=Calls)
    _masks: Masks = field(default_factory=Masks)
    _left_out: _LeftOut = field(default_factory=_LeftOut)
    _placements: Placements = field(default_factory=Placements)
    _first_call_at: float | None = None
    _first_step_s: float = 0.0  # counted as warm-up, until the next step shows how much of it was usual
    _accounts: dict[str, _Account] = field(default_factory=dict)
    _exhausted_at_update: int | None = None  # while no loader has a pass under way
    _updates_apart: int = 0  # in earlier such stretches
    _timed_s: dict[str, float] = field(default_factory=dict)
    _loop_s: dict[str, float] = field(default_factory=dict)
    _loop_squares: float = 0.0
    # Samples since the run last moved on. They count only if it goes on, and not after a gap or a warm-up.
    _pending_s: dict[str, float] = field(default_factory=dict)
    _pending_squares: float = 0.0
    _pending_since: tuple[float, float] = (-math.inf, 0.0)
    _facts: dict[str, Any] = field(default_factory=dict)
    _on_start: Callable[[], object] | None = None

    def __post_init__(self) -> None:
        self.opened_at = self.clock()

    # Batches

    def pass_began(self, loader: Loader, starts_workers: bool = False) -> Pass:
        """Loaders made again under one name count as one, and so do all those past a limit."""
        if loader.name not in self._accounts and len(self._accounts) >= MAX_LOADERS:
            loader = replace(loader, name="other loaders")
        self._updates_apart, self._exhausted_at_update = self._updates_apart_from_loaders(), None
        account = self._accounts.setdefault(loader.name, _Account(loader, loader))
        account.is_exhausted = False
        if account.declared is not loader:
            account.declared, account.loader = loader, replace(loader, repeats=account.loader.repeats)
        account.thread = get_ident()
        # A batch is known to be trained on when the next is asked for, which `next(iter(loader))` never does.
        batches, updates = account.began_with
        if self.latest_pass and self.latest_pass.account is account and account.tally.batches == batches + 1:
            account.tally.trained_on += self.updates == updates + 1 and self.latest_pass.asked_at < self.updated_at
        account.began_with = (account.tally.batches, self.updates)
        account.tally.passes += 1
        account.tally.worker_starts += starts_workers
        wait = account.tally.start if starts_workers else account.tally.wait
        return Pass(account, account.tally, wait, deque(maxlen=loader.queue_capacity or 1))

    def waits_for_workers(self, current: Pass, starting: bool) -> None:
        """Whether a wait that is under way, and those after it, are for workers to start or to stop."""
        current.wait = current.tally.start if starting else current.tally.wait

    def wait_began(self, current: Pass) -> float:
        """Returns the time."""
        clock = self.clock  # Python would look for a method of that name at each call
        now = clock()
        if now - self.last_at > SLOW_FIRST_STEP_S:
            self.work_began(now)
        if (delivered_at := current.delivered_at) is not None:
            tally = current.tally
            if self._left_out is not current.left_out:
                self._went_on_after_pause(current)
            tally.step_s += now - delivered_at
            if self.updated_at > delivered_at:
                tally.trained_on += 1
        self.last_at = current.asked_at = now
        current.account.thread = thread = get_ident()
        self.waits[thread] = current
        return now

    def _went_on_after_pause(self, current: Pass) -> None:
        """A warm-up since its last batch is no part of a step, and a gap was inside the pass after all."""
        current.tally.step_s -= self._left_out.warmup_s - current.left_out.warmup_s
        if self._left_out.between_s != current.left_out.between_s:
            self._left_out = self._left_out._replace(between_s=current.left_out.between_s)

    def wait_ended(self, current: Pass, samples: int | None) -> float:
        """Returns its length. `samples` is None if it brought no batch, and 0 if they could not be counted."""
        self.waits.pop(get_ident(), None)
        clock = self.clock
        now = self.last_at = clock()
        waited_s = now - current.asked_at
        current.wait.host_s += waited_s
        if not self.step_thread:
            current.wait.add_timing(waited_s, waited_s)  # no model has run, so a GPU would have had no work
        if samples is None:
            current.delivered_at = None
        else:
            tally = current.tally
            tally.batches += 1
            tally.samples += samples
            self.latest_pass = current
            current.delivered_at, current.left_out = now, self._left_out
        return waited_s

    def wait_dropped(self) -> None:
        """This thread's wait was left open by an interrupt or a fault."""
        self.waits.pop(get_ident(), None)

    def pass_ended(self, current: Pass, exhausted: bool) -> None:
        current.delivered_at, current.account.ends_at_batch = None, 0
        current.account.is_exhausted = exhausted
        if exhausted and not current.tally.first_pass.weight:
            current.tally.first_pass = Mean(current.tally.wait.host_s, current.tally.batches)
        if self._exhausted_at_update is None and all(each.is_exhausted for each in list(self._accounts.values())):
            self._exhausted_at_update = self.updates
        # Takes back what the workers' end markers added to the last depths, and the reading that found no batch.
        while exhausted and current.depths:
            batches_then, depth = current.depths.pop()
            to_come = current.tally.batches - batches_then
            current.tally.queue.total -= max(0, depth - to_come)
            current.tally.queue.weight -= to_come == 0

    def _updates_apart_from_loaders(self) -> int:
        since = self._exhausted_at_update
        return self._updates_apart + (0 if since is None else self.updates - since)

    def loader_described(self, current: Pass, batches_left: int | None = None, **facts: Any) -> None:
        current.account.loader = replace(current.loader, **facts)
        if batches_left is not None:
            current.account.ends_at_batch = current.tally.batches + batches_left

    def queue_read(self, current: Pass, ready_batches: int) -> None:
        depth = min(ready_batches, current.loader.queue_capacity or ready_batches)
        current.tally.queue.add(depth)
        current.depths.append((current.tally.batches, depth))

    def loading_timed(self, current: Pass, load: Load, is_workers_first: bool = False) -> None:
        (current.tally.first_load if is_workers_first else current.tally.load).add(load)

    def hand_over_timed(self, current: Pass, cpu_s: float) -> None:
        current.tally.hand_over.add(cpu_s)

    def idle_timed(self, current: Pass, starting: bool, gpu: int, host_s: float, idle_s: float) -> None:
        """Of so long a wait on the host, the GPU stood idle for so long."""
        (current.tally.start if starting else current.tally.wait).add_timing(host_s, idle_s)
        self._facts["timed_gpu"] = gpu

    def graph_called(self, current: Pass) -> None:
        """One that fetches its own batches and takes its steps, all for this thread."""
        current.account.thread = self.step_thread = get_ident()

    def graph_ran(self, current: Pass, ran_s: float, waited_s: float, batches: int, trains: bool = True) -> None:
        """A graph has fetched batches by itself, and timed its own waits."""
        tally = current.tally
        tally.trained_on += batches * trains
        tally.forward_s += ran_s - waited_s
        tally.wait.host_s += waited_s
        self.timed("waited_in_graphs_s", waited_s)
        tally.step_s += ran_s - waited_s
        tally.batches += batches
        tally.samples += current.loader.examples_in(batches)

    # Steps, gaps and warm-up

    def step(self, forwards: int = 0, updates: int = 0) -> None:
        """The model has just been called or updated, on this thread."""
        clock = self.clock
        now = clock()
        self.step_thread = get_ident()
        if self._first_step_s and updates:
            self._leave_out(warmup_s=-min(self._first_step_s, now - self.last_at))
            self._first_step_s = 0.0
        if now - self.last_at > SLOW_FIRST_STEP_S:
            is_beginning = not updates and self.last_at == self.updated_at  # so the pause holds none of its work
            self.work_began(now, 0.0 if is_beginning else self._usual_step_s(), is_update=bool(updates))
        self.last_at = now
        if forwards:
            self.forwards += forwards
        if updates:
            self.updates += updates
            self.updated_at = now

    def steps_counted(self, forwards: int, updates: int) -> None:
        """Steps that ran inside a graph, told later and from any thread."""
        self.forwards += forwards
        self.updates += updates

    def first_call_began(self) -> None:
        """The step just reported was a new model's first call on a GPU."""
        self._first_call_at = self.last_at

    def work_began(self, now: float, usual_step_s: float = 0.0, is_update: bool = False) -> None:
        """Starts the run, or accounts for the pause before `now`. One that ends in a step holds that step's work."""
        pause_s = now - self.last_at
        # A peek at a batch, or a trial call of the model, can come long before the work itself.
        is_preparing = not is_update and self._lately_sampled_s(lambda line: line.kind == "host") > pause_s / 2
        if is_preparing and not (self.forwards or self.updates):
            usual_step_s = 0.0
        if self.started_at is None:
            self.started_at = self.last_at = now
            if self._on_start:
                self._on_start()
        elif self.last_at == self._first_call_at and pause_s > SLOW_FIRST_STEP_S:
            self._first_step_s, self.resumed_at = 0.0 if is_preparing else pause_s, now
            self._leave_out(between_s=pause_s - self._first_step_s, warmup_s=self._first_step_s)
        elif pause_s > max(GAP_S, 3 * usual_step_s):
            self._leave_out(between_s=pause_s - usual_step_s)
            self.resumed_at = now
        elif (importing_s := self._lately_sampled_s(lambda line: line.imports)) > max(SLOW_FIRST_STEP_S, pause_s / 2):
            self._leave_out(warmup_s=min(pause_s, max(importing_s, pause_s - usual_step_s)))
            self.resumed_at = now
        self.last_at = now

    def _lately_sampled_s(self, counts: Callable[[SourceLine], bool]) -> float:
        """Since the run last moved on."""
        pending = list(self._pending_s.items()) if self._pending_since[0] == self.last_at else []
        return sum(seconds for key, seconds in pending if (line := self.source_lines.get(key)) and counts(line))

    def _leave_out(self, between_s: float = 0.0, warmup_s: float = 0.0) -> None:
        self._left_out = _LeftOut(self._left_out.between_s + between_s, self._left_out.warmup_s + warmup_s)

    def work_went_on(self, now: float) -> None:
        if self.started_at is not None:
            self.last_at = now

    def _usual_step_s(self) -> float:
        steps = self.updates or self.forwards - 1
        if self.started_at is None or steps <= 0:
            return math.inf
        return self._progress()[0] / steps

    def warmup_began(self, compiles_model: bool = False, since: float | None = None) -> None:
        if compiles_model:
            self._facts["compiled"] = True
        if self.started_at is not None:
            self.work_began(self.clock() if since is None else max(since, self.last_at))
            self.warming_up_since = self.last_at

    def started_with_warmup(self, seconds: float) -> None:
        """For a compilation that has just ended, and has only now proved to be a model's."""
        if self.started_at is None:
            now = self.clock()
            self.work_began(max(self.opened_at, now - seconds))
            self.warming_up_since = self.last_at
            self.warmup_ended(now)

    def warmup_ended(self, now: float) -> None:
        began, self.warming_up_since = self.warming_up_since, None
        if began is not None:
            self._leave_out(warmup_s=now - began)
            self.last_at = self.resumed_at = now

    def timed(self, part: Literal["model_s", "outside_s", "exchange_s", "waited_in_graphs_s"], seconds: float) -> None:
        """Adds to that field of the `Tally`."""
        self._timed_s[part] = self._timed_s.get(part, 0.0) + seconds

    def models_placed(self, models: tuple[Model, ...], gpu_kind: str | None = None, can_be_asked: bool = True) -> None:
        """`gpu_kind` is that of their devices which an accelerator reads, and may ask whether they are idle."""
        self.models, self.gpu_kind = models, gpu_kind or self.gpu_kind
        self.gpu_indices = gpu_indices_of(models, gpu_kind) if gpu_kind and can_be_asked else []
        self._placements = self._placements.placed(models, *self._progress(), may_be_late=not self.updates)

    def _progress(self) -> tuple[float, int]:
        active_s = 0.0 if self.started_at is None else self.last_at - self.started_at - sum(self._left_out)
        return active_s, self.updates + self.forwards

    # How the model is called

    def calls_seen(self, calls: Calls) -> None:
        add_to(self._calls, calls)

    def mask_read(self, mask: Masks) -> None:
        add_to(self._masks, mask)

    def work_described(self, **facts: Any) -> None:
        with self._work_lock:
            self.work = replace(self.work, **facts)

    def forward_sampled(self, seconds: float) -> bool:
        """Returns whether the model had a batch of a loader that nothing has been trained on."""
        current = self.latest_pass
        if current is None or current.delivered_at is None or self.updated_at > current.delivered_at:
            return False
        current.tally.forward_s += seconds
        return not current.tally.trained_on

    # Sampled lines

    def line_found(self, key: str, line: SourceLine) -> None:
        self.source_lines[key] = line

    def loading_sampled(self, current: Pass, key: str, seconds: float) -> None:
        current.tally.lines[key] = current.tally.lines.get(key, 0.0) + seconds

    def loop_sampled(self, key: str, seconds: float) -> None:
        self._settle_samples()
        self._pending_s[key] = self._pending_s.get(key, 0.0) + seconds
        self._pending_squares += seconds * seconds

    def _settle_samples(self) -> None:
        moved_at, left_out_s = self._pending_since
        if self.last_at != moved_at:
            pending, self._pending_s = self._pending_s, {}
            squares, self._pending_squares = self._pending_squares, 0.0
            self._pending_since = (self.last_at, sum(self._left_out))
            self._loop_squares += squares * (self._pending_since[1] <= left_out_s)
            while pending and self._pending_since[1] <= left_out_s:
                key, seconds = pending.popitem()
                self._loop_s[key] = self._loop_s.get(key, 0.0) + seconds

    # All else that can happen

    def signal_lost(self, signal: Signal, reason: str) -> None:
        self.lost_signals[signal] = reason

    def renamed(self, name: str) -> None:
        self._facts.setdefault("cell", self.name)
        self.name = name

    def followed_other_cells(self, seconds: float) -> None:
        self._facts["other_cells_s"] = seconds

    def graphs_kept(self, line: SourceLine) -> None:
        self._facts["kept_graphs"] = line

    def died(self, error: DeviceError) -> None:
        self._facts["device_error"] = error

    def when_started(self, callback: Callable[[], object]) -> None:
        self._on_start = callback

    # Reading, from any thread

    @property
    def between_s(self) -> float:
        return self._left_out.between_s

    @property
    def times_idle(self) -> bool:
        return bool(self.gpu_indices) or "timed_gpu" in self._facts

    def loaders(self) -> dict[str, Loader]:
        return {
            name: replace(account.loader, background=True) if self._is_background(account) else account.loader
            for name, account in list(self._accounts.items())
        }

    def _is_background(self, account: _Account) -> bool:
        return self.step_thread not in (0, account.thread)

    def finished_waits(self, name: str) -> tuple[float, int]:
        """The seconds and the number of that loader's waits that are over."""
        tally = self._accounts[name].tally
        return tally.wait.host_s, tally.batches

    def counted_elsewhere_s(self) -> float:
        """Waits, gaps and warm-up so far."""
        tallies = [each.tally for each in list(self._accounts.values()) if not self._is_background(each)]
        return sum(self._left_out) + sum(each.stalled_s(idle_timed=False) for each in tallies)

    def tally(self, now: float | None) -> Tally:
        """A copy of the totals. Given `now`, it includes a wait or a warm-up that is still under way."""
        assert self.started_at is not None
        if now is None:
            self._settle_samples()
        loaders = {name: since(account.tally, None) for name, account in list(self._accounts.items())}
        end, (between_s, warmup_s) = self.last_at, self._left_out
        if now is not None:
            for current in list(self.waits.values()):
                if (tally := loaders.get(current.loader.name)) and (waited_s := now - current.asked_at) > 0:
                    wait, end = tally.start if current.is_starting else tally.wait, max(end, now)
                    wait.host_s += waited_s
                    if waited_s > SURELY_IDLE_S:
                        wait.add_timing(waited_s, waited_s)
            if (began := self.warming_up_since) is not None:
                end, warmup_s = max(end, now), warmup_s + max(0.0, now - began)
        times = (end - self.started_at, between_s, warmup_s)
        more: dict[str, Any] = {**self._timed_s, "calls": replace(self._calls), "masks": replace(self._masks)}
        more |= {"loop_squares": self._loop_squares, "updates_apart": self._updates_apart_from_loaders()}
        return Tally(*times, self.updates, self.forwards, loaders, {}, dict(self._loop_s), **more)

    def record(self, id: int, start_s: float, total: Tally, recent: Tally | None) -> Run:
        left = ((name, each.ends_at_batch - each.tally.batches) for name, each in list(self._accounts.items()))
        facts: dict[str, Any] = {**self._facts, **self.lost_signals}  # type: ignore[dict-item]
        models = self.models if recent else self._placements.of_whole_run(*self._progress())
        return Run(
            *(id, self.name, start_s, total, recent, self.loaders(), models),
            sites=dict(self.source_lines),
            batches_left=next((entry for entry in left if entry[1] > 0), None) if recent else None,
            gpu_kind=self.gpu_kind,
            setup_s=None if self.started_at is None or not self.in_cell else self.started_at - self.opened_at,
            work=self.work,
            **facts,
        )
