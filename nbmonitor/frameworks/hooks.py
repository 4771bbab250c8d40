"""Wakes the hooks of each framework that the user imports."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nbmonitor.faults import Faults
from nbmonitor.frameworks.imports import ImportWatch
from nbmonitor.recording.recorder import Recorder
from nbmonitor.settings import Settings

if TYPE_CHECKING:
    from nbmonitor.frameworks.pytorch import PyTorch

PART = "PyTorch hooks"


class Hooks:
    def __init__(self, recorder: Recorder, faults: Faults, settings: Callable[[], Settings]) -> None:
        self._faults = faults
        self._imports = ImportWatch()
        self._pytorch: PyTorch | None = None

        def hook_pytorch() -> None:
            from nbmonitor.frameworks.pytorch import PyTorch

            self._pytorch = PyTorch(recorder, faults, settings, self._imports)
            self._pytorch.begin()

        self._imports.when_imported("torch", lambda: faults.attempt(PART, hook_pytorch))

    def begin(self) -> None:
        if self._pytorch:
            self._faults.attempt(PART, self._pytorch.begin)

    def end(self) -> None:
        if self._pytorch:
            self._faults.attempt(PART, self._pytorch.end)

    def collect(self) -> None:
        if self._pytorch:
            self._pytorch.workers.collect()

    def explain(self, error: BaseException) -> bool:
        return bool(self._pytorch and self._pytorch.explain(error))

    def cuda_uuids(self) -> Sequence[str]:
        return self._pytorch.idle.uuids if self._pytorch else ()

    def undo(self) -> None:
        self._imports.undo()
        if self._pytorch:
            self._pytorch.undo()
