"""A tensor was left on the CPU while the other side of an operation is on the GPU."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.case import Case
from nbmonitor.diagnosis.finding import Finding
from nbmonitor.diagnosis.verdict import Verdict
from nbmonitor.recording.records import Mismatch, Recording, Side

CODE = "tensors-on-cpu"


def check(case: Case, verdict: Verdict) -> Iterator[Finding]:
    if case.run.mismatch:
        yield _died(case.run.mismatch)


def check_recording(recording: Recording) -> Iterator[Finding]:
    mismatch = recording.mismatch
    if mismatch and not any(run.trains and run.end_s > mismatch.at_s for run in recording.runs):
        yield _died(mismatch)


def _died(mismatch: Mismatch) -> Finding:
    target = next((side.device for side in mismatch.sides if side.device != "cpu"), "cuda")
    behind = [side for side in mismatch.sides if side.device != target]
    where = words.listing([f"{side.name} is on {side.device}" for side in mismatch.sides])
    moves = words.listing(list(dict.fromkeys(_move(side, target) for side in behind)))
    return Finding(
        CODE,
        "critical",
        f"{mismatch.scope} stopped: {where or 'its tensors are on different devices'}",
        f"An operation needs all its tensors on one device{f': `{mismatch.source}`' if mismatch.source else '.'}",
        f"Add {moves or _move(Side('x', 'cpu'), target)} before that line.",
        location=mismatch.location,
    )


def _move(side: Side, device: str) -> str:
    name = side.name if " " not in side.name else "model" if side.is_model else "x"
    return f'`{name}.to("{device}")`' if side.is_model else f'`{name} = {name}.to("{device}")`'
