"""Which of a run's loaders an iterator belongs to, and what that loader is called."""

from __future__ import annotations

import itertools
import sys
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, Subset, TensorDataset, default_collate, default_convert

from nbmonitor.instrument import keras_data
from nbmonitor.instrument.pytorch import compat, generators
from nbmonitor.instrument.pytorch.lengths import batch_size_of
from nbmonitor.instrument.trainers import origin_of
from nbmonitor.line_profiler.attributes import attributes_of, library_of
from nbmonitor.line_profiler.names import global_match, matches
from nbmonitor.recording.records import Loader
from nbmonitor.recording.run_recorder import MAX_LOADERS, RunRecorder

# Libraries whose iterable data sets give each worker its own part.
SPLITTERS = ("datasets", "webdataset", "fastai")
# A DataLoader's arguments that are None by default, and those that are off by default.
OPTIONAL_OBJECTS = ("generator", "worker_init_fn", "multiprocessing_context")
SWITCHES = ("drop_last", "pin_memory", "pin_memory_device", "persistent_workers", "timeout")
Ref = Callable[[], Any]


def _weak(value: Any) -> Ref:
    """A plain list or range takes no weak reference, and torch refuses to swap a tensor that has one."""
    takes_one = type(value).__weakrefoffset__ and not issubclass(type(value), Tensor)
    return weakref.ref(value) if takes_one else lambda: None


class LoaderNames:
    def __init__(self, run: RunRecorder) -> None:
        self.run = run
        self._known: dict[tuple[int, int], tuple[Ref, Loader]] = {}
        self._unnamed: dict[str, tuple[int, Ref]] = {}  # the data set behind each name made from a class

    def loader_of(self, source: Any) -> Loader:
        """`source` is the iterator or, while that is being built, the loader."""
        dataset, sampler = compat.setting_of(source, "dataset"), compat.sampler_of(source)
        key = (id(dataset), id(sampler))
        known = self._known.get(key)
        if known is None or known[0]() is not sampler:
            origin = origin_of(sys._getframe())
            loader = replace(_describe(dataset, sampler, source), trainer=origin.trainer)
            if type(dataset).__module__.startswith("keras."):  # so the user has no DataLoader to change
                facts = keras_data.facts_of_loader(sys._getframe())
                loader = replace(
                    loader, kind="watched", made_from=facts.get("made_from"), workers=facts.get("workers", 0)
                )
            if len(self._known) > 4 * MAX_LOADERS:
                self._known.clear()
            is_the_loader = partial(_is_loader_of, dataset, sampler)
            name = self._name(loader, dataset, is_the_loader, origin.role)
            variable, holder = global_match(is_the_loader, sys._getframe())
            loader = replace(loader, name=name, variable=variable, arguments=_arguments_of(holder))
            known = self._known[key] = (_weak(sampler), loader)
        return known[1]

    def _name(self, loader: Loader, dataset: Any, is_the_loader: Callable[[Any], bool], role: str | None) -> str:
        kind = loader.dataset
        variable, holder = next(matches(is_the_loader, sys._getframe()), (role, None))
        variable = attributes_of(holder).get("_nbmonitor_name", variable)
        if not variable:
            names = (kind if n == 1 else f"{kind} #{n}" for n in itertools.count(1))
            variable = next(name for name in names if self._is_free_for(name, dataset))
            self._unnamed[variable] = (id(dataset), _weak(dataset))
        others = self.run.loaders()
        if variable in others and others[variable].dataset != kind:
            variable = f"{variable} ({kind})"
        if variable in others and others[variable].num_workers != loader.num_workers:  # their figures would not add up
            variable = f"{variable} (num_workers={loader.num_workers})"
        return str(variable)

    def _is_free_for(self, name: str, dataset: Any) -> bool:
        """A name passes on once its data set is gone, as from one fold to the next."""
        if name not in self._unnamed:
            return True
        owner_id, owner = self._unnamed[name]
        return owner_id == id(dataset) or (isinstance(owner, weakref.ref) and owner() is None)


def _is_loader_of(dataset: Any, sampler: Any, value: Any) -> bool:
    value = _unwrapped(value)
    if not issubclass(type(value), DataLoader):
        return value is dataset and library_of(dataset) == "fastai"
    stored = attributes_of(value)
    samplers = (stored.get("batch_sampler"), stored.get("sampler"))
    return stored.get("dataset") is dataset and any(each is sampler for each in samplers)


def _unwrapped(value: Any) -> Any:
    """What torch iterates over, inside another library's loader."""
    library = library_of(value)
    if library not in ("accelerate", "fastai", "nbmonitor", "webdataset"):
        return value
    fields = attributes_of(value)
    inner = (
        fields.get("base_dataloader"),
        fields.get("fake_l"),
        fields.get("_nbmonitor_inner"),
        *(fields.get("pipeline") or ())[:1],
    )
    return next((each for each in inner if each is not None), value)


def _describe(dataset: Any, sampler: Any, source: Any) -> Loader:
    setting = partial(compat.setting_of, source)
    workers = int(setting("num_workers"))
    return Loader(
        name="",
        dataset=type(compat.users_dataset(dataset)).__name__,
        num_workers=workers,
        batch_size=batch_size_of(sampler),
        prefetch_factor=setting("prefetch_factor") if workers else None,
        persistent_workers=bool(setting("persistent_workers")),
        pin_memory=bool(setting("pin_memory")),
        in_order=setting("in_order") is not False,
        collates_items=compat.collates_items(source),
        iterable=compat.is_iterable(source),
        split_by=library_of(dataset) if library_of(dataset) in SPLITTERS else None,
        takes_lists=_takes_lists(dataset),
        generator=next((name for name, _ in generators.held_by(dataset)), None)
        if library_of(dataset) != "nbmonitor"
        else None,
        is_cured=library_of(sampler) == "nbmonitor",
        is_cached=library_of(dataset) == "nbmonitor" and getattr(dataset, "is_cache", False),
    )


def _takes_lists(dataset: Any) -> bool:
    return _takes_lists(dataset.dataset) if type(dataset) is Subset else type(dataset) is TensorDataset


def _arguments_of(loader: Any) -> tuple[str, ...] | None:
    if type(loader) is not DataLoader:
        return None
    is_given = {
        "num_workers": loader.num_workers > 0,
        "collate_fn": loader.collate_fn is not default_collate and loader.collate_fn is not default_convert,
        "prefetch_factor": loader.prefetch_factor not in (None, 2),
        "in_order": getattr(loader, "in_order", True) is False,
    }
    is_given |= {name: getattr(loader, name, None) is not None for name in OPTIONAL_OBJECTS}
    is_given |= {name: bool(getattr(loader, name, None)) for name in SWITCHES}
    has_own_batches = loader.batch_size is None and loader.batch_sampler is not None
    order = ["batch_sampler"] if has_own_batches else ["batch_size", *["sampler"] * (not compat.is_iterable(loader))]
    return (*order, *(name for name, given in is_given.items() if given))
