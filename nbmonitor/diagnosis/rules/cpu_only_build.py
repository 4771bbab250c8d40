"""A GPU is there, but this torch was built without CUDA."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis.case import Case
from nbmonitor.diagnosis.finding import Finding
from nbmonitor.diagnosis.verdict import Verdict

CODE = "cpu-only-build"


def applies(case: Case) -> bool:
    # A model seen on CUDA proves the build able, whatever its version says.
    return case.machine.torch_has_cuda is False and not case.after_cuda_training


def check(case: Case, verdict: Verdict) -> Iterator[Finding]:
    machine = case.machine
    if case.runs_on_cpu and machine.gpus and applies(case):
        yield Finding(
            CODE,
            "critical",
            f"This build of torch cannot use the {machine.gpus[0].name or 'GPU'}",
            f"torch {machine.versions.get('torch', '')} was built without CUDA, so the model runs on the CPU.",
            "Run `pip uninstall -y torch`, then `pip install torch` (on Windows, the command from "
            'pytorch.org). Restart Python, and move the model and each batch with `.to("cuda")`.',
        )
