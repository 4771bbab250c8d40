"""The order of findings: by gain, with a specific cause before a general one."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from nbmonitor.diagnosis import rules
from nbmonitor.diagnosis.finding import Finding


def ranked(findings: Iterable[Finding], muted: Collection[str]) -> list[Finding]:
    shown = [finding for finding in findings if finding.code not in muted]
    # A warning about the machine may come from the run and from the time after it.
    shown = list({(each.code, each.title, each.loader, each.location): each for each in shown}.values())

    def worth(finding: Finding) -> float:
        if finding.speedup is None:  # nothing runs well, or for long, until these are mended
            return {"critical": 2e9, "warning": 1e9, "info": 0.0}[finding.severity]
        outranked = rules.OUTRANKS.get(finding.code, ())
        beaten = (
            other
            for other in shown
            if other.code in outranked and other.speedup and finding.loader in (None, other.loader)
        )
        return max([finding.speedup.expected, *(worth(other) + 1e-6 for other in beaten)])

    return sorted(shown, key=lambda each: (each.severity == "info", each.code in rules.GENERAL, -worth(each)))
