"""Which of a run's loaders an iterator belongs to, and what that loader is called."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from nbmonitor.recording.meter import LoaderMeter, RunMeter
from nbmonitor.recording.records import Loader
from nbmonitor.stacks.names import name_of

MAX_LOADERS = 32
OTHERS = "other loaders"
Ref = Callable[[], Any]


def _weak(value: Any) -> Ref:
    try:
        return weakref.ref(value)
    except TypeError:  # a plain list or range
        return lambda: None


class Roster:
    def __init__(self, meter: RunMeter) -> None:
        self.meter = meter
        self._known: dict[tuple[int, int], tuple[Ref, LoaderMeter]] = {}
        self._unnamed: dict[str, tuple[int, Ref]] = {}  # the data set behind each name made from a class

    def find(self, dataset: Any, sampler: Any, source: Any) -> LoaderMeter:
        """`source` is the iterator or, while that is being built, the loader."""
        key = (id(dataset), id(sampler))
        known = self._known.get(key)
        if known and known[0]() is sampler:
            return known[1]
        loader = _describe(self._name(dataset, sampler), dataset, sampler, source)
        found = self.meter.loaders.setdefault(loader.name, LoaderMeter(loader))
        found.loader = loader
        if len(self._known) > 4 * MAX_LOADERS:
            self._known.clear()
        self._known[key] = (_weak(sampler), found)
        return found

    def _name(self, dataset: Any, sampler: Any) -> str:
        def is_the_loader(value: Any) -> bool:
            return (
                issubclass(type(value), DataLoader)
                and getattr(value, "dataset", None) is dataset
                and getattr(value, "_index_sampler", None) is sampler
            )

        kind = type(dataset).__name__
        variable = name_of(is_the_loader, sys._getframe())
        loaders = self.meter.loaders
        if variable:
            same = variable not in loaders or loaders[variable].loader.dataset == kind
            name = variable if same else f"{variable} ({kind})"
        else:
            names = (kind if n == 1 else f"{kind} #{n}" for n in itertools.count(1))
            name = next(name for name in names if self._is_free_for(name, dataset))
            self._unnamed[name] = (id(dataset), _weak(dataset))
        return name if name in loaders or len(loaders) < MAX_LOADERS else OTHERS

    def _is_free_for(self, name: str, dataset: Any) -> bool:
        """A name passes on once its data set is gone, as from one fold to the next."""
        if name not in self._unnamed:
            return True
        owner_id, owner = self._unnamed[name]
        return owner_id == id(dataset) or (isinstance(owner, weakref.ref) and owner() is None)


def _describe(name: str, dataset: Any, sampler: Any, source: Any) -> Loader:
    def setting(name: str) -> Any:
        return getattr(source, name if isinstance(source, DataLoader) else f"_{name}", None)

    iterable = isinstance(dataset, IterableDataset)
    workers = int(setting("num_workers"))
    return Loader(
        name=name,
        dataset=type(dataset).__name__,
        num_workers=workers,
        batch_size=sampler.batch_size if type(sampler) is BatchSampler else None,
        prefetch_factor=setting("prefetch_factor") if workers else None,
        persistent_workers=bool(setting("persistent_workers")),
        pin_memory=bool(setting("pin_memory")),
        in_order=setting("in_order") is not False,
        collates_items=bool(source._auto_collation),
        iterable=iterable,
        length=None if iterable else stock_length(sampler),
    )


def stock_length(sampler: Any) -> int | None:
    """The length of one of torch's own samplers. The user's may do anything when asked, so are not."""
    inner = sampler.sampler if type(sampler) is BatchSampler else sampler
    if type(inner) in (list, range) or type(inner).__module__.startswith("torch.utils.data"):
        try:
            return len(sampler)
        except TypeError:
            return None
    return None
