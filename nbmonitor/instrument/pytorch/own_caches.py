"""Dicts in which a data set keeps what it has loaded. Each worker would fill a copy of its own, and then lose it."""

from __future__ import annotations

from itertools import islice
from typing import Any

from torch.utils.data import Subset

from nbmonitor.line_profiler.attributes import attributes_of

MAX_ATTRIBUTES = 64  # bounds the search


def sizes_of_dicts(dataset: Any) -> dict[str, int]:
    """By the names of the attributes that hold them."""
    stored = attributes_of(dataset)
    if type(dataset) is Subset:
        return sizes_of_dicts(stored.get("dataset"))
    attributes = (*islice(vars(type(dataset)).items(), MAX_ATTRIBUTES), *islice(stored.items(), MAX_ATTRIBUTES))
    return {name: dict.__len__(value) for name, value in attributes if issubclass(type(value), dict)}


def filled_since(sizes: dict[str, int], dataset: Any, examples: int) -> str | None:
    """The name of one that has gained an entry for most of so many examples, as a dict of open files would not."""
    now = sizes_of_dicts(dataset)
    return next((f"self.{name}" for name, size in sizes.items() if now.get(name, 0) - size > examples / 2 > 1), None)
