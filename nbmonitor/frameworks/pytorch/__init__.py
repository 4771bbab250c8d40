"""PyTorch: loaders, steps, placement and the GPU's wait. Imported only after the user imports torch."""

from __future__ import annotations

from collections.abc import Callable

from nbmonitor.faults import Faults
from nbmonitor.frameworks.imports import ImportWatch
from nbmonitor.frameworks.patches import Patches
from nbmonitor.frameworks.pytorch import compiling, idle, loaders, mismatch, steps
from nbmonitor.frameworks.pytorch.cuda import TorchCuda
from nbmonitor.recording.recorder import Recorder
from nbmonitor.settings import Settings


class PyTorch:
    def __init__(
        self, recorder: Recorder, faults: Faults, settings: Callable[[], Settings], imports: ImportWatch
    ) -> None:
        self._recorder = recorder
        self._faults = faults
        self._settings = settings
        self._patches = Patches()
        self.idle = idle.IdleTimer(TorchCuda(), faults)
        self._loaders = loaders.LoaderHooks(recorder, faults, self.idle)
        self._steps = steps.StepHooks(recorder, faults)
        faults.attempt(loaders.PART, lambda: self._loaders.install(self._patches))
        self._steps.install()

        def hook_compiler() -> None:
            compiling.time_compilation(self._patches, recorder, self._steps.suspend)

        imports.when_imported("torch._dynamo.callback", lambda: faults.attempt(compiling.PART, hook_compiler))
        self.begin()

    def begin(self) -> None:
        self.idle.enabled = self._settings().cuda_events
        self._steps.begin()

    def end(self) -> None:
        self.idle.collect()
        self._steps.end()

    def explain(self, error: BaseException) -> bool:
        meter = self._recorder.meter
        found = meter and self._faults.attempt(mismatch.PART, lambda: mismatch.explain(error, meter.name))
        if found:
            self._recorder.add_mismatch(found)
        return bool(found)

    def undo(self) -> None:
        self._steps.undo()
        self._patches.undo()
