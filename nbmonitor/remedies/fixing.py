"""`fix`: tries the cures that are safe on the user's own loader, and hands back the one that makes it fastest."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from torch.utils.data import DataLoader

from nbmonitor.diagnosis import snippets, words
from nbmonitor.diagnosis.cost_model import MAX_WORKERS, WORTH_A_CHANGE
from nbmonitor.errors import UserError
from nbmonitor.line_profiler.names import expression_for
from nbmonitor.recording.records import MeasuredFix
from nbmonitor.remedies import cure as cures
from nbmonitor.remedies import fix_report, safety
from nbmonitor.remedies.apart import CAN_FORK, LoaderRaisedError, run_apart
from nbmonitor.remedies.cure import Cure
from nbmonitor.remedies.cured_loader import CuredLoader, inner_loader, reader_for
from nbmonitor.remedies.fix_report import EPOCHS
from nbmonitor.remedies.item_store import room_bytes
from nbmonitor.remedies.search import AS_GOOD, Search, latest_measured
from nbmonitor.remedies.trials import Step

USUAL_LENGTH = 1000  # the batches that a loader of unknown length is taken to have
CHECKED_BATCHES = 12  # a judgement: more than the workers fetch ahead, in the final comparison


def fix(loader: Any, budget_s: float, step_s: float | None, cure: Any, name: str | None = None) -> Any:
    name = name or expression_for(loader, sys._getframe()) or "loader"
    original = loader._original if type(loader) is CuredLoader and loader._original else loader
    given = None if cure is None else Cure.as_it_is(original).changed(cure)
    if type(original) is not DataLoader or not CAN_FORK:
        why = f"a {type(original).__name__} may read in a way of its own" if CAN_FORK else "this system cannot fork"
        print(f"{name} is left as it is, because {why}, and so no cure could be shown to be safe.")
        return loader
    measured = latest_measured(loader)
    step = Step(step_s) if step_s is not None else measured.step if measured else Step()
    with safety.files_left_in_place(original):
        search = Search(original, budget_s, step, measured.most_workers if measured else MAX_WORKERS)
        with search.under_way():
            trial = _Fixing(search)
            chosen = trial.checked(given, CHECKED_BATCHES // 4) if given else trial.best()
    outcome = trial.outcome(name, chosen, was_timed=given is None)
    print(fix_report.report(outcome))
    if chosen is None:
        return loader
    if measured and given is None and step_s is None:
        found = MeasuredFix(str(chosen), *outcome.gains, outcome.code)
        measured.monitor._engine.recorder.fix_measured(measured.run_id, measured.name, found)
    return CuredLoader.of(original, chosen, trial.safety.files if chosen.is_cached else ())


@dataclass
class _Fixing:
    search: Search
    refused: dict[str, str] = field(default_factory=dict)  # with the reasons

    def __post_init__(self) -> None:
        self.bench, self.original = self.search.bench, Cure.as_it_is(self.search.bench.loader)
        self.search.show_progress("looking at what is safe")
        self.safety = safety.examine(self.bench)
        if self.bench.iterable:  # more workers would each repeat it, or change its order
            self.search.most_workers = min(self.search.most_workers, 1) if not self.original.num_workers else 0
        try:
            self._length, self._assumed_length = len(self.bench.loader), None
        except TypeError:
            self._length = self._assumed_length = USUAL_LENGTH

    def best(self) -> Cure | None:
        search, original = self.search, self.original
        search.attempt(original)
        if not (timing := search.timings[original]):
            raise UserError(f"a batch takes longer than {words.duration(self.bench.seconds)}; allow a larger budget")
        few = max(2, min(self._length, int(self.bench.seconds / 8 / timing.batch_s)))
        search.reserved_s = 4 * min(few, CHECKED_BATCHES) * timing.batch_s + 2 * timing.first_s + 0.5
        if self._seconds(original) >= WORTH_A_CHANGE * EPOCHS * self._length * self.bench.step.seconds:
            self._try_all(few)
        timed = {cure: self._seconds(cure) for cure, each in search.timings.items() if each}
        while worthy := {cure: s for cure, s in timed.items() if s * WORTH_A_CHANGE <= timed[original]}:
            as_good = (cure for cure, seconds in worthy.items() if seconds <= AS_GOOD * min(worthy.values()))
            simplest = min(as_good, key=lambda cure: (cure.is_cached, cure.num_workers, not cure.pin_memory))
            if self.checked(simplest, min(few, CHECKED_BATCHES)):
                return simplest
            del timed[simplest]
            if not search.has_time:
                break
        return None

    def _try_all(self, few: int) -> None:
        search, alone = self.search, Cure(pin_memory=self.original.pin_memory)
        if self._is_safe(whole := replace(alone, reading=cures.WHOLE_BATCHES)):
            search.attempt(whole, reader_for(self.bench.loader, whole.reading))
            if search.keeps_up(whole.reading):
                return
        fewest = (
            alone
            if safety.FEWER_WORKERS not in self.safety.refusals
            else replace(self.original, persistent_workers=True)
        )
        cached = next(filter(self._is_safe, (replace(fewest, reading=each) for each in cures.READINGS[2:])), None)
        reader = self._filled(cached, few) if cached else None
        if cached and reader is not None:
            search.attempt(cached, reader, few)
        try:
            self._try_workers(alone)
            best = search.best(cures.AS_WRITTEN)
            if cached and reader is not None and best and best.num_workers:
                search.attempt(replace(best, reading=cached.reading, persistent_workers=True), reader, few)
        except LoaderRaisedError as error:
            self.refused[safety.WORKERS] = f"it raises {error.what}"

    def _filled(self, cure: Cure, batches: int) -> Any:
        """A cache that holds the first batches, as it would from the second epoch on."""
        reader = reader_for(self.bench.loader, cure.reading)
        filling = inner_loader(self.bench.loader, Cure(), reader, self.bench.indices[:batches])
        self.search.show_progress("filling a small cache")
        return reader if run_apart(partial(_count, filling), 2 * self.bench.seconds + 1) else None

    def _try_workers(self, alone: Cure) -> None:
        search, original = self.search, self.original
        staying = replace(original, persistent_workers=True)
        if not self._is_safe(replace(staying, num_workers=original.num_workers + 1)):
            search.try_worker_settings(original, original.num_workers)
            return
        if original.num_workers:
            search.timings[staying] = search.timings[original]  # the same trial, which only counts its start once
            if not self.bench.iterable and self.safety.refusal_of(alone, original) is None:
                search.attempt(alone)
        if search.most_workers:
            search.try_workers(staying)
        else:
            search.try_worker_settings(staying, original.num_workers)

    def _is_safe(self, cure: Cure) -> bool:
        if why := self.safety.refusal_of(cure, self.original):
            self.refused[safety.WORKERS if cure.reading == cures.AS_WRITTEN else cure.reading] = why
        return not why

    def checked(self, cure: Cure, batches: int) -> Cure | None:
        if not self._is_safe(cure):
            return None
        self.search.show_progress("comparing its batches with yours")
        if why := safety.difference(self.bench, self.safety, cure, batches):
            self.refused[str(cure)] = why
        return None if why else cure

    def _cached_share(self, cure: Cure) -> float:
        size = self.safety.item_bytes[cure.reading] * len(self.bench.loader.dataset)
        drawn = self._length * (self.bench.loader.batch_size or 1)
        seen = (
            1.0
            if drawn >= 0.9 * len(self.bench.loader.dataset)
            else 1 - math.exp(-2 * drawn / len(self.bench.loader.dataset))
        )
        return min(seen, sum(room_bytes()) / size)

    def _epochs_s(self, cure: Cure) -> tuple[float, float]:
        """The first and a later one, from the time of a batch and of the start."""
        timings, step_s = self.search.timings, self.bench.step.seconds
        timing = timings[cure]
        assert timing
        is_guarded = cure != self.original and (cure.is_cached or cure.persistent_workers)
        guarding_s = self.safety.checksum_s * is_guarded + self.safety.stamping_s * cure.is_cached
        steady_s = (self._length - 1) * timing.batch_s + step_s + guarding_s
        first_s = later_s = steady_s + timing.first_s
        if cure.persistent_workers or not cure.num_workers:
            later_s = steady_s + min(timing.first_s, max(1, cure.num_workers) * timing.batch_s)
        if cure.is_cached:  # with no trial of the same workers, the loader's own is the nearest that was timed
            plain = (each for each, found in timings.items() if found and each.reading == cures.AS_WRITTEN)
            alike = (
                each
                for each in plain
                if replace(each, reading=cure.reading, persistent_workers=cure.persistent_workers) == cure
            )
            nearest = next(alike, self.original)
            first_s, uncached_s = self._epochs_s(nearest)
            first_s *= 1 if cure.num_workers else max(1, nearest.num_workers)
            later_s += (1 - self._cached_share(cure)) * max(0.0, uncached_s - later_s)
        return first_s, later_s

    def _seconds(self, cure: Cure) -> float:
        first_s, later_s = self._epochs_s(cure)
        return first_s + (EPOCHS - 1) * later_s

    def outcome(self, name: str, chosen: Cure | None, was_timed: bool) -> fix_report.Outcome:
        return fix_report.Outcome(
            name=name,
            original=self.original,
            chosen=chosen,
            epochs_s={cure: self._epochs_s(cure) if timing else None for cure, timing in self.search.timings.items()},
            assumed_length=self._assumed_length,
            refused=self.refused,
            step_s=self.bench.step.seconds if self.bench.has_step else None,
            is_random=self.safety.is_random,
            cache_bytes=self.safety.item_bytes[chosen.reading] * len(self.bench.loader.dataset)
            if chosen and chosen.is_cached
            else None,
            ran_out_of_time=was_timed and not self.search.has_time,
            code=snippets.through_fix(name, chosen.changes_from(self.original)) if chosen else "",
        )


def _count(batches: Any) -> int:
    return sum(1 for _ in batches)
