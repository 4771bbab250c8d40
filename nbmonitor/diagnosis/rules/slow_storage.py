"""Loading spends its time waiting, not computing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nbmonitor.diagnosis import pipeline, words
from nbmonitor.diagnosis.case import Case
from nbmonitor.diagnosis.finding import Finding
from nbmonitor.diagnosis.pipeline import WORTH_A_CHANGE
from nbmonitor.diagnosis.verdict import Verdict

CODE = "slow-storage"
OUTRANKS = ("slow-line",)
MOSTLY = 0.5


def check(case: Case, verdict: Verdict) -> Iterator[Finding]:
    for stall, now in pipeline.starved(case, verdict):
        gain = pipeline.gain(case, stall, now, replace(now, load_wait_s=0.0))
        if now.load_wait_s > MOSTLY * now.load_s and gain.expected >= WORTH_A_CHANGE:
            yield Finding(
                CODE,
                case.severity_of(stall.total_s),
                f"{stall.loader.name} waits for storage or the network",
                f"Of the {words.duration(now.load_s)} that a batch takes to load, "
                f"{words.percent(now.load_wait_s / now.load_s)} is waiting, with the CPU idle.",
                "Copy the data to local disk first, and pack small files into a few large ones.",
                loader=stall.loader.name,
                speedup=gain,
            )
