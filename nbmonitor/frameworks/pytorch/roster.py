"""Which of a run's loaders an iterator belongs to, and what that loader is called."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch.utils.data import BatchSampler, DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter, _DatasetKind

from nbmonitor.frameworks.trainers import origin_of
from nbmonitor.recording.meter import MAX_LOADERS, LoaderMeter, RunMeter
from nbmonitor.recording.records import Loader
from nbmonitor.stacks.names import matches

# Libraries whose iterable data sets give each worker its own part.
SPLITTERS = ("datasets", "webdataset", "fastai")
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
        origin = origin_of(sys._getframe())
        loader = _describe(self._name(dataset, sampler, origin.role), dataset, sampler, source)
        found = self.meter.loader_for(replace(loader, trainer=origin.trainer))
        if len(self._known) > 4 * MAX_LOADERS:
            self._known.clear()
        self._known[key] = (_weak(sampler), found)
        return found

    def _name(self, dataset: Any, sampler: Any, role: str | None) -> str:
        def is_the_loader(value: Any) -> bool:
            value = _unwrapped(value)
            return (value is dataset and _library_of(dataset) == "fastai") or (
                issubclass(type(value), DataLoader)
                and getattr(value, "dataset", None) is dataset
                and getattr(value, "_index_sampler", None) is sampler
            )

        kind = _class_of(dataset)
        variable, loader = next(matches(is_the_loader, sys._getframe()), (role, None))
        variable = getattr(loader, "__dict__", {}).get("_nbmonitor_name", variable)
        loaders = self.meter.loaders
        if variable:
            same = variable not in loaders or loaders[variable].loader.dataset == kind
            name = variable if same else f"{variable} ({kind})"
        else:
            names = (kind if n == 1 else f"{kind} #{n}" for n in itertools.count(1))
            name = next(name for name in names if self._is_free_for(name, dataset))
            self._unnamed[name] = (id(dataset), _weak(dataset))
        return name

    def _is_free_for(self, name: str, dataset: Any) -> bool:
        """A name passes on once its data set is gone, as from one fold to the next."""
        if name not in self._unnamed:
            return True
        owner_id, owner = self._unnamed[name]
        return owner_id == id(dataset) or (isinstance(owner, weakref.ref) and owner() is None)


def _library_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _unwrapped(value: Any) -> Any:
    """What torch iterates over, inside another library's loader."""
    library = _library_of(value)
    if library not in ("accelerate", "fastai", "webdataset"):
        return value
    fields = getattr(value, "__dict__", {})
    inner = (fields.get("base_dataloader"), fields.get("fake_l"), *(fields.get("pipeline") or ())[:1])
    return next((each for each in inner if each is not None), value)


def _class_of(dataset: Any) -> str:
    return type(dataset.d.dataset if type(dataset).__name__ == "_FakeLoader" else dataset).__name__


def _describe(name: str, dataset: Any, sampler: Any, source: Any) -> Loader:
    def setting(name: str) -> Any:
        return getattr(source, f"_{name}" if isinstance(source, _BaseDataLoaderIter) else name, None)

    iterable = source._dataset_kind == _DatasetKind.Iterable
    workers = int(setting("num_workers"))
    return Loader(
        name=name,
        dataset=_class_of(dataset),
        num_workers=workers,
        batch_size=sampler.batch_size if _is_stock_batcher(sampler) else None,
        prefetch_factor=setting("prefetch_factor") if workers else None,
        persistent_workers=bool(setting("persistent_workers")),
        pin_memory=bool(setting("pin_memory")),
        in_order=setting("in_order") is not False,
        collates_items=bool(source._auto_collation),
        iterable=iterable,
        length=None if iterable else stock_length(sampler),
        split_by=_library_of(dataset) if _library_of(dataset) in SPLITTERS else None,
    )


def _is_stock_batcher(sampler: Any) -> bool:
    return isinstance(sampler, BatchSampler) and _library_of(sampler) in ("torch", "torchdata")


def stock_length(sampler: Any) -> int | None:
    """The length of one of torch's own samplers. The user's may do anything when asked, so are not."""
    inner = sampler.sampler if _is_stock_batcher(sampler) else sampler
    if type(inner) in (list, range) or type(inner).__module__.startswith(("torch.utils.data", "torchdata.")):
        try:
            return len(sampler)
        except TypeError:
            return None
    return None
