"""Finds out which cures are safe for a loader, by reading it in other processes."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import pickle
import random
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from types import FrameType
from typing import Any

import torch

from nbmonitor.errors import UserError
from nbmonitor.remedies import cure as cures
from nbmonitor.remedies import source_files
from nbmonitor.remedies.apart import LoaderRaisedError, last_line, run_apart
from nbmonitor.remedies.cure import Cure
from nbmonitor.remedies.cured_loader import inner_loader, reader_for
from nbmonitor.remedies.items import digest, outline, packed
from nbmonitor.remedies.readers import WholeBatches
from nbmonitor.remedies.state import random_positions, reseed_globals, state_of
from nbmonitor.remedies.transforms import SplitDataset, name_of_transform
from nbmonitor.remedies.trials import Bench

MOST_ITEMS, MOST_BATCHES = 256, 16  # judgements: how many are examined, if the time allows
WORKERS, FEWER_WORKERS = "other workers", "no workers"
CHANGES = "reading it changes the data set itself, or a variable that it uses"
RANDOM = "it draws random numbers, which a cache would freeze"


@dataclass
class Safety:
    is_random: bool = False  # the batches, that is
    refusals: dict[str, str] = field(default_factory=dict)  # why each reading, or a change of workers, is unsafe
    item_bytes: dict[str, float] = field(default_factory=dict)  # by each cached reading that is safe
    checksum_s: float = 0.0  # how long it takes to look for a change, before each pass
    files: tuple[str, ...] = ()  # patterns for those that a cache's items are read from
    stamping_s: float = 0.0  # the same look, at those files

    def refusal_of(self, cure: Cure, original: Cure) -> str | None:
        kinds = [cure.reading]
        if cure.num_workers != original.num_workers or cure.persistent_workers > original.persistent_workers:
            kinds += [WORKERS] + [FEWER_WORKERS] * (not cure.num_workers)
        return next((self.refusals[kind] for kind in kinds if kind in self.refusals), None)


@contextlib.contextmanager
def files_left_in_place(loader: Any) -> Iterator[None]:
    """A forked process shares the position in each open file with this one."""
    positions = {}
    for handle in state_of(loader.dataset, loader.collate_fn).handles:
        with contextlib.suppress(OSError, ValueError):
            if isinstance(handle, io.IOBase) and handle.readable():
                positions[handle.fileno()] = os.lseek(handle.fileno(), 0, os.SEEK_CUR)
    try:
        yield
    finally:
        for file, position in positions.items():
            os.lseek(file, position, os.SEEK_SET)


def examine(bench: Bench) -> Safety:
    try:
        found = run_apart(_Examination(bench).run, 4 * bench.seconds + 2)
    except LoaderRaisedError as error:
        if not bench.loader.num_workers:
            raise
        why = f"outside a worker it raises {error.what}, so it could not be checked"
        return Safety(True, dict.fromkeys((*cures.READINGS[1:], WORKERS), why))
    if found is None:
        raise UserError("reading the loader takes too long to check it; allow a larger budget")
    return found


class _Examination:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._loader, self._dataset = bench, bench.loader, bench.loader.dataset
        self._roots = (bench.loader.dataset, bench.loader.collate_fn)
        self._found = Safety()

    def run(self) -> Safety:
        found, loader, began_at = self._found, self._loader, time.perf_counter()
        state = state_of(*self._roots)
        found.checksum_s, self._generators = time.perf_counter() - began_at, state.generators
        self._handles = state.handles
        found.is_random, changes = self._behaviour(self._batches)
        if loader.num_workers and loader.worker_init_fn:
            found.refusals[FEWER_WORKERS] = "its `worker_init_fn` would no longer run"
        if state.handles:
            found.refusals[WORKERS] = (
                f"it holds a {type(state.handles[0]).__name__}, which workers could not share safely"
            )
        if changes or any(isinstance(each, Iterator) and not isinstance(each, io.IOBase) for each in state.handles):
            found.refusals |= dict.fromkeys((*cures.READINGS[1:], WORKERS), CHANGES)
        elif self._bench.iterable or not hasattr(self._dataset, "__len__"):
            found.refusals |= dict.fromkeys(cures.READINGS[1:], "its items have no numbers to be found by")
        else:
            checks = (self._whole_batches, self._cached, self._cached_before_transform)
            for reading, check in zip(cures.READINGS[1:], checks, strict=True):
                try:
                    why = check()
                except Exception as error:  # noqa: BLE001
                    why = f"that raises {last_line(error)}"
                found.refusals |= {reading: why} if why else {}
        return found

    def _batches(self) -> Iterator[Any]:
        return itertools.islice(inner_loader(self._loader, Cure(), None, self._bench.indices), MOST_BATCHES)

    @property
    def _keys(self) -> Sequence[Any]:
        drawn = self._bench.indices
        keys = drawn if self._loader.batch_sampler is None else list(itertools.chain.from_iterable(drawn))
        return keys[:: max(1, len(keys) // MOST_ITEMS)][:MOST_ITEMS]

    def _in_time(self, values: Iterator[Any]) -> Iterator[Any]:
        ends_at = time.perf_counter() + self._bench.seconds / 8
        for value in values:
            yield value
            if time.perf_counter() >= ends_at:
                return

    def _behaviour(self, read: Callable[[], Iterator[Any]]) -> tuple[bool, bool]:
        """Whether the values are random, and whether even a second reading of them changes the data set.

        An augmentation that seldom fires still draws a number each time, and that is what is looked for.
        """
        positions = random_positions(self._generators)
        with _entropy_drawn() as drawn:
            first = [digest(value) for value in self._in_time(read())]
        checksum = state_of(*self._roots).checksum
        second = [digest(value) for value in itertools.islice(read(), len(first))]
        is_random = bool(drawn) or first != second or positions != random_positions(self._generators)
        return is_random, checksum != state_of(*self._roots).checksum

    def _whole_batches(self) -> str | None:
        if self._loader.batch_sampler is None:
            return "it does not collate rows"
        if self._found.is_random:
            return "it draws random numbers, which would be drawn once for a batch instead of once for each row"
        reader = WholeBatches(self._dataset, self._loader.collate_fn)
        try:
            pairs = ((reader.at_once(each), reader.row_by_row(each)) for each in self._bench.indices[:MOST_BATCHES])
            is_same = all(digest(whole) == digest(usual) for whole, usual in self._in_time(pairs))
        except Exception:  # noqa: BLE001
            return "the data set cannot be indexed with a list"
        return None if is_same else "indexing the data set with a list gives other batches"

    def _cached(self) -> str | None:
        return self._can_keep(cures.CACHED, self._dataset.__getitem__)

    def _cached_before_transform(self) -> str | None:
        if cures.CACHED not in self._found.refusals:
            return "whole items can be cached"
        if not name_of_transform(self._dataset):
            return "it has no attribute such as `transform` that holds its augmentation"
        split = SplitDataset(self._dataset)
        try:
            split.before(self._keys[0])
        except Exception:  # noqa: BLE001
            return "it works further on what its transform returns"
        return self._can_keep(cures.CACHED_BEFORE_TRANSFORM, split.before)

    def _can_keep(self, reading: str, read: Callable[[Any], Any]) -> str | None:
        keys = self._keys
        if not all(hasattr(key, "__index__") for key in keys):
            return "its sampler does not give whole numbers"
        is_random, changes = self._behaviour(lambda: map(read, keys))
        if is_random or changes:
            return CHANGES if changes else RANDOM + " before its transform" * (reading != cures.CACHED)
        sizes = []
        with source_files.files_read() as paths:
            for item in self._in_time(map(read, keys)):
                sizes.append(len(data := packed(item)))
                if digest(pickle.loads(data)) != digest(item):
                    return "a stored item does not come back exactly as it was"
        found = self._found
        found.item_bytes[reading] = sum(sizes) / len(sizes)
        found.files = source_files.patterns_for(paths | source_files.files_behind(self._handles), len(sizes))
        found.stamping_s = source_files.stamping_s(found.files, len(self._dataset))
        return None


@contextlib.contextmanager
def _entropy_drawn() -> Iterator[list[bool]]:
    """Sees a generator that is made anew for each item, and seeded by the system."""
    drawn: list[bool] = []

    def note(frame: FrameType, event: str, called: Any) -> None:
        if event == "c_call":
            is_torchs = called.__name__ == "seed" and type(called.__self__) is torch.Generator
            drawn.extend([True] * (called is os.urandom or is_torchs))
        elif event == "call" and frame.f_code is random.Random.seed.__code__:
            drawn.extend([True] * (frame.f_locals["a"] is None))

    sys.setprofile(note)
    try:
        yield drawn
    finally:
        sys.setprofile(None)


def difference(bench: Bench, safety: Safety, cure: Cure, batches: int) -> str | None:
    """Reads two passes over so many batches with and without the cure, each from the same random state."""
    original = Cure.as_it_is(bench.loader)
    is_exact = not safety.is_random or not (cure.num_workers or original.num_workers)
    try:
        seen = [
            run_apart(partial(_two_passes, bench, each, batches, is_exact), 4 * bench.seconds + 10)
            for each in (original, cure)
        ]
    except LoaderRaisedError as error:
        return f"it raises {error.what}"
    return "checking it takes too long" if None in seen else None if seen[0] == seen[1] else "its batches differ"


def _two_passes(bench: Bench, cure: Cure, batches: int, is_exact: bool) -> list[Any]:
    reseed_globals(0)
    reader = reader_for(bench.loader, cure.reading)
    candidate = inner_loader(bench.loader, replace(cure, pin_memory=False), reader, bench.indices[:batches])
    return [
        (digest if is_exact else outline)(batch) for _ in range(2) for batch in itertools.islice(candidate, batches)
    ]
