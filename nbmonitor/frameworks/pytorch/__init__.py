"""PyTorch: loaders, steps, lines, placement and the GPU's wait. Imported only after the user imports torch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from nbmonitor.faults import Faults
from nbmonitor.frameworks.imports import ImportWatch
from nbmonitor.frameworks.patches import Patches
from nbmonitor.frameworks.pytorch import compiling, errors, idle, lines, loaders, steps, workers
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
        self.workers = workers.Workers(faults)
        self._steps = steps.StepHooks(recorder, faults)
        self._lines = lines.LineHooks(recorder, faults, self.idle, self._steps)
        loader_hooks = loaders.LoaderHooks(recorder, faults, self.idle, self.workers)
        faults.attempt(loaders.PART, lambda: loader_hooks.install(self._patches))
        faults.attempt(workers.PART, lambda: self.workers.install(self._patches))
        self._steps.install()

        def hook_compiler() -> None:
            compiling.time_compilation(self._patches, recorder, self._steps.suspend)

        give_way = partial(self._lines.give_way_to_debuggers, self._patches)
        imports.when_imported("bdb", lambda: faults.attempt(lines.PART, give_way))
        imports.when_imported("torch._dynamo.callback", lambda: faults.attempt(compiling.PART, hook_compiler))

    def begin(self) -> None:
        settings = self._settings()
        self.idle.enabled = settings.cuda_events
        self.workers.enabled, self.workers.sample_lines = settings.worker_timing, settings.line_sampling
        self._steps.begin()
        self._faults.attempt(lines.PART, lambda: self._lines.begin(settings.line_sampling))

    def end(self) -> None:
        self._lines.end()
        self.idle.collect()
        self.workers.collect()
        self._steps.end()

    def explain(self, error: BaseException) -> bool:
        meter = self._recorder.meter
        found = meter and self._faults.attempt(errors.PART, lambda: errors.explain(error, meter.name))
        if found:
            self._recorder.add_device_error(found)
        return bool(found)

    def undo(self) -> None:
        self._patches.undo()
        self._steps.undo()
        self._lines.undo()
        self.workers.undo()
