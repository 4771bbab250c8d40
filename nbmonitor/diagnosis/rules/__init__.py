"""One cause a file: its thresholds, its check and its words."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from nbmonitor.diagnosis.case import Case
from nbmonitor.diagnosis.finding import Finding
from nbmonitor.diagnosis.rules import (
    accelerator_off,
    cpu_only_build,
    gpu_unused,
    model_on_cpu,
    slow_loader,
    tensors_on_cpu,
)
from nbmonitor.diagnosis.verdict import Verdict
from nbmonitor.recording.records import Recording

_RULES = (accelerator_off, cpu_only_build, model_on_cpu, tensors_on_cpu, gpu_unused, slow_loader)

CODES: tuple[str, ...] = tuple(rule.CODE for rule in _RULES)
OF_RUN: list[Callable[[Case, Verdict], Iterable[Finding]]] = [rule.check for rule in _RULES if hasattr(rule, "check")]
OF_RECORDING: list[Callable[[Recording], Iterable[Finding]]] = [
    rule.check_recording for rule in _RULES if hasattr(rule, "check_recording")
]
