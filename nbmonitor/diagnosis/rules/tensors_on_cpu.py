"""A tensor was left on the CPU: an operation died of it, or the GPU waits for the work done there."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import DEFAULT_GPU_KIND, DeviceError, Machine, Side


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    lines = [line for line in analysis.host_lines if line.site.kind == "cpu-tensors"]
    seconds = sum(line.seconds for line in lines)
    if analysis.run.gpu_indices and analysis.is_worth_advice(seconds):
        yield Finding(
            analysis.severity_in_loop,
            f"Tensor work on the CPU takes {analysis.part_of_run(seconds)}",
            f"The GPU stands idle meanwhile, most of all at `{lines[0].text}`",
            f'If they fit there, move those tensors with `.to("{analysis.run.gpu_devices[0]}")` before that line.',
            location=lines[0].site.location,
            speedup=cost_model.gain_in_loop(analysis, seconds, doubt=0.25),
        )


def check_error(error: DeviceError, machine: Machine) -> Iterator[Finding]:
    if error.in_worker or error.cause:
        return
    kind = machine.gpus[0].kind if machine.gpus else DEFAULT_GPU_KIND
    target = next((side.device for side in error.sides if side.device != "cpu"), kind)
    behind = [side for side in error.sides if side.device != target] or [Side("x", "cpu")]
    where = words.listing([f"{side.name} is on {side.device}" for side in error.sides])
    title = where or "its tensors are on different devices"
    fix = f"Add {words.listing(list(dict.fromkeys(_move(side, target) for side in behind)))} before that line."
    yield Finding("critical", title, "An operation needs all its tensors on one device", fix)


def _move(side: Side, device: str) -> str:
    name = side.name if " " not in side.name else "model" if side.is_model else "x"
    return f'`{name}.to("{device}")`' if side.is_model else f'`{name} = {name}.to("{device}")`'
