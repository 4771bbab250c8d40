"""A data set uses CUDA inside workers, which fails under fork and is slow under spawn."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, cuda_advice
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import DeviceError, Machine


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for wait in analysis.costly_waits:
        if wait.loader.num_workers and wait.loader.batches_on_cuda:
            yield wait.finding(
                f"The workers of {wait.loader.label} use CUDA",
                "Their batches arrive on the GPU, so each worker starts a CUDA context and takes turns with the model.",
                cuda_advice.NOT_IN_WORKERS,
                cost_model.speedup(analysis, wait.start_s + wait.data_s / 2, doubt=0.6),
            )


def check_error(error: DeviceError, machine: Machine) -> Iterator[Finding]:
    if error.in_worker:
        yield Finding(
            "critical", "a worker used CUDA", "A DataLoader worker cannot use CUDA", cuda_advice.NOT_IN_WORKERS
        )
