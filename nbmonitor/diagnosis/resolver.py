"""Decides which of the rules' findings are shown, and in what order. No rule knows of another; only this file does."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import replace

from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import KERAS_PREDICTS_ON

GENERAL = ("cpu-limit", "headroom", "slow-loader")  # they cure nothing, and come after every finding that does
# A cause hides these findings about the same loader, if `_explains` agrees.
REPLACES = {
    "cpu-only-build": ("model-on-cpu",),
    "loader-restart": ("worker-restart", "slow-line", "more-workers", "row-by-row", "cpu-limit", "headroom"),
    "measured-fix": ("more-workers", "row-by-row", "worker-restart", "thread-oversubscription", "slow-loader"),
    "model-on-cpu": ("small-steps",),
    "more-workers": ("cpu-limit", "headroom"),
    "not-jitted": ("small-steps",),
    "offloaded-layers": ("small-steps",),
    "one-at-a-time": ("small-steps", "slow-line"),
    "repeated-predict": ("one-at-a-time", "small-steps", "slow-line", "slow-loader", "row-by-row", "no-prefetch"),
    "row-by-row": ("slow-line", "more-workers", "cpu-limit", "headroom"),
    "serial-map": ("slow-line",),
    "slow-first-pass": (*GENERAL, "measured-fix", "more-workers", "no-prefetch", "row-by-row", "slow-line"),
    "thread-oversubscription": ("cpu-limit", "headroom", "uneven-batches"),
    "worker-restart": ("slow-line",),
}
# A cause stands before these whatever its gain: those about its loader, or all if it is about none.
OUTRANKS = {
    "anomaly-mode": ("more-workers", "small-steps"),
    "cpu-limit": ("slow-loader", "headroom"),
    "cuda-in-worker": ("slow-line", "more-workers"),
    "measured-fix": ("slow-line", "slow-storage", "uneven-batches"),
    "no-kv-cache": ("one-at-a-time",),
    "offloaded-layers": ("one-at-a-time",),
    "recompiling": ("one-at-a-time", "slow-line", "small-steps"),
    "serial-map": ("no-prefetch", "slow-line"),
    "slow-storage": ("slow-line", "serial-map", "no-prefetch"),
    "straggler-rank": ("slow-line", "slow-storage", "more-workers"),
    "thread-oversubscription": ("slow-line", "more-workers"),
    "uneven-batches": ("more-workers", "slow-line", "slow-storage"),
    "worker-restart": ("more-workers",),
}
# A finding of the second kind about the same line is folded under one of the first.
MEND_THEIR_LINE, ABOUT_A_LINE = ("loader-restart", "one-at-a-time"), ("slow-line", "not-jitted")
TOLD_FIRST = ("busy-machine",)  # the other findings' figures depend on it
# Judgements: the gain that is critical, and the limit that is worth a warning even though no cure is known.
CRITICAL_GAIN, WORTH_A_SEARCH = 1.5, 1.3
SAY_WHY_NO_GPU = ("accelerator-off", "gpu-unused")  # so no note needs to


def without_replaced(findings: list[Finding], analysis: RunAnalysis) -> list[Finding]:
    kept = [each for each in findings if not any(_explains(cause, each, analysis) for cause in findings)]
    kept = _with_each_line_once(kept)
    mended = {each.location: each.cause for each in kept if each.code in MEND_THEIR_LINE and each.location}
    kept = [
        replace(each, cause=mended[each.location]) if each.code in ABOUT_A_LINE and each.location in mended else each
        for each in kept
    ]
    # A job is held up by one rank, and what is slow on that rank is the way to mend it.
    straggler = next((each for each in kept if each.code == "straggler-rank"), None)
    return [replace(each, cause=straggler.cause) if straggler and each.speedup else each for each in kept]


def _with_each_line_once(findings: list[Finding]) -> list[Finding]:
    """A line that holds up several loaders is one cause, and the ways to mend any of them stand under it."""
    first: dict[object, Finding] = {}
    repeats: list[Finding] = []
    joined: dict[str, str] = {}
    lines = (each for each in findings if each.code == "slow-line" and each.loader)
    for each in sorted(lines, key=lambda each: -each.speedup.expected if each.speedup else 0.0):
        place = each.location and (each.location.file, each.location.line)
        if (kept := first.setdefault((place, each.title.partition("`")[2]), each)).loader != each.loader:
            repeats.append(each)
            old, new = joined.get(each.cause, each.cause), joined.get(kept.cause, kept.cause)
            joined = {cause: new if to == old else to for cause, to in joined.items()} | {old: new}
    return [replace(each, cause=joined.get(each.cause, each.cause)) for each in findings if each not in repeats]


def _explains(cause: Finding, symptom: Finding, analysis: RunAnalysis) -> bool:
    if symptom.code not in REPLACES.get(cause.code, ()):
        return False
    if cause.code == "repeated-predict":  # Keras's own work, and the loader that each call makes for itself
        return symptom.location in (None, cause.location) and symptom.loader in (None, KERAS_PREDICTS_ON)
    if symptom.loader != cause.loader or (cause.code == "not-jitted" and not cause.speedup):
        return False
    if (error := analysis.run.device_error) and cause.title.startswith(f"{error.scope} stopped"):
        return False  # it tells how the run ended, not how it went
    if cause.code == "worker-restart":  # only where restarts cost more than all the waits for batches
        return any(wait.restarts_s > wait.data_s for wait in analysis.waits if wait.loader.name == cause.loader)
    if (cause.code, symptom.code) == ("one-at-a-time", "slow-line"):  # only the line whose calls are to be batched
        lines = (line for line in analysis.host_lines if line.site.location == symptom.location)
        return any(map(analysis.is_around_model, lines))
    if cause.code == "serial-map" and cause.speedup and symptom.speedup:  # only where threads gain about as much
        same_stage = (cause.location, cause.title.split("`")[1]) == (symptom.location, symptom.title.split("`")[1])
        return same_stage and cause.speedup.expected >= 0.8 * symptom.speedup.expected
    return True


def ranked(findings: Iterable[Finding], muted: Collection[str] = ()) -> list[Finding]:
    """Cause by cause, the best way to mend each first. Only that one can be an alarm."""
    # A warning about the machine may come from the run and from the time after it.
    unique = {(each.code, each.title, each.loader, each.location): each for each in findings}
    shown = [finding for finding in unique.values() if finding.code not in muted]

    def worth(finding: Finding) -> float:
        if finding.speedup is None:  # nothing runs well, or for long, until these are mended
            return {"critical": 2e9, "warning": 1e9, "info": 0.0}[finding.severity]
        outranked = (other for other in shown if other.code in OUTRANKS.get(finding.code, ()))
        beaten = (other for other in outranked if other.speedup and finding.loader in (None, other.loader))
        return max([finding.speedup.expected, *(worth(other) + 1e-6 for other in beaten)])

    causes: dict[str, list[Finding]] = {}
    for each in sorted(shown, key=lambda each: (each.severity == "info", each.code in GENERAL, -worth(each))):
        causes.setdefault(each.cause, []).append(each)
    graded = [[_graded(ways), *(replace(each, severity="info") for each in ways[1:])] for ways in causes.values()]
    graded.sort(key=lambda ways: (ways[0].severity == "info", ways[0].code not in TOLD_FIRST))
    return [finding for ways in graded for finding in ways]


def _graded(ways: list[Finding]) -> Finding:
    """By what the cause's cures can gain. A gain for no wait at all is a limit, which no cure is known to reach."""
    first = ways[0]
    if first.speedup is None or first.severity == "info":
        return first
    alarms = (each for each in ways if each.severity != "info" and each.code not in GENERAL)
    cures = [each.speedup.expected for each in alarms if each.speedup]
    if not cures:
        return replace(first, severity="warning" if first.speedup.expected >= WORTH_A_SEARCH else "info")
    return replace(first, severity="critical" if max(cures) >= CRITICAL_GAIN else "warning")
