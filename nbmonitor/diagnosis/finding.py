from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from nbmonitor.recording.records import Location

Severity = Literal["critical", "warning", "info"]


@dataclass(frozen=True)
class Speedup:
    """For the whole run."""

    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Finding:
    """Code in the three texts stands between backticks."""

    code: str
    severity: Severity
    title: str
    evidence: str
    fix: str
    loader: str | None = None
    rank: int | None = None
    location: Location | None = None
    settings: dict[str, Any] | None = None
    speedup: Speedup | None = None
