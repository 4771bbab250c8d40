"""`fix` has timed a cure on this loader, which is worth more than a prediction."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import cost_model
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding, Speedup


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    for wait in analysis.costly_waits:
        if fix := analysis.run.fixes.get(wait.loader.name):
            # It was timed on the loader's own epochs, which may be only a part of the run.
            gains = (fix.gain, min(fix.gain, fix.first_gain), max(fix.gain, fix.later_gain))
            saved_s = (min(wait.total_s, wait.tally.in_use_s * (1 - 1 / gain)) for gain in gains)
            expected, least, most = (cost_model.speedup(analysis, seconds) for seconds in saved_s)
            yield wait.finding(
                f"A cure for {wait.loader.label} was measured: {fix.cure}",
                f"It was {fix.first_gain:.1f}× as fast in the first epoch, and {fix.later_gain:.1f}× in later ones.",
                "Train with the loader that it made. To keep the cure, use the code below.",
                Speedup(expected.expected, least.low, most.high),  # a short trial with an imitated step is unsure too
                snippet=fix.code,
            )
