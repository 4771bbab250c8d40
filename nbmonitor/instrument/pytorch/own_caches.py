"""Dicts in which a data set keeps what it has loaded. Each worker would fill a copy of its own, and then lose it."""

from __future__ import annotations

from itertools import islice
from typing import Any

from torch.utils.data import Subset

from nbmonitor.line_profiler.attributes import attributes_of

MAX_ATTRIBUTES = 64  # bounds the search
ENOUGH_EXAMPLES = 4  # a judgement


class CacheSearch:
    """From just before a data set's first example is loaded. It holds no reference to the data set."""

    def __init__(self, dataset: Any) -> None:
        self._sizes, self._examples = _sizes_of_dicts(dataset), 0

    @property
    def is_over(self) -> bool:
        return not self._sizes

    def after_batch(self, dataset: Any, examples: int) -> str | None:
        """Once, the name of a dict that has gained an entry for most examples, as a dict of open files would not."""
        self._examples += examples
        if self.is_over or 0 < self._examples < ENOUGH_EXAMPLES:
            return None
        before, self._sizes, now = self._sizes, {}, _sizes_of_dicts(dataset)
        grown = (name for name, size in before.items() if now.get(name, 0) - size > self._examples / 2 > 0)
        return next((f"self.{name}" for name in grown), None)


def _sizes_of_dicts(dataset: Any) -> dict[str, int]:
    """By the names of the attributes that hold them."""
    stored = attributes_of(dataset)
    if type(dataset) is Subset:
        return _sizes_of_dicts(stored.get("dataset"))
    attributes = (*islice(vars(type(dataset)).items(), MAX_ATTRIBUTES), *islice(stored.items(), MAX_ATTRIBUTES))
    return {name: dict.__len__(value) for name, value in attributes if issubclass(type(value), dict)}
