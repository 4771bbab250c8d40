"""Sampled seconds, gathered by line."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from nbmonitor.diagnosis import words
from nbmonitor.recording.records import SourceLine

DRAWS = r"(matplotlib|seaborn|plotly)\."


@dataclass(frozen=True)
class LineCost:
    site: SourceLine  # with the call that took most of the line's time
    seconds: float
    share: float  # of all the samples that it was among

    @property
    def is_named(self) -> bool:
        return bool(self.site.location or self.site.call)

    @property
    def place(self) -> object:
        return place_of(self.site)

    @property
    def cause(self) -> str:
        """For a line of the loop."""
        return "making batches in the loop" if self.site.feeds_model else str(self.site.location or self.site.call)

    @property
    def text(self) -> str:
        return self.site.source or words.public_call(self.site.call or "") or str(self.site.location)


def place_of(site: SourceLine) -> object:
    """A comprehension or a lambda is a function of its own, but not a line of its own."""
    return (site.location.file, site.location.line) if site.location else (site.call, site.kind == "anomaly")


def idle_part(
    seconds: dict[str, float], sites: dict[str, SourceLine], idle_s: float, in_model_s: float
) -> dict[str, float]:
    """Shares out the GPU's idle time among the calls that ended with it idle, and so may have begun with it busy.

    Its queue empties as a step goes on, so the latest calls come first. Those that may have been waiting for it get
    only what neither the others nor the host's time in the model could account for.
    """
    billed: dict[str, float] = {}
    for may_wait in (False, True):
        idle_s -= in_model_s * may_wait
        keys = [key for key in seconds if (sites[key].kind == "sync") == may_wait]
        for _, group in groupby(sorted(keys, key=lambda key: -sites[key].into_step_s), lambda k: sites[k].into_step_s):
            together = {key: seconds[key] for key in group}
            share = min(1.0, max(0.0, idle_s) / (sum(together.values()) or 1.0))
            billed |= {key: share * each for key, each in together.items()}
            idle_s -= share * sum(together.values())
    return billed


def by_line(sampled: dict[str, float], sites: dict[str, SourceLine], seconds_each: float = 1.0) -> list[LineCost]:
    """The costliest first. `seconds_each` turns a sampled second into a second of the run."""
    groups: dict[object, list[tuple[float, SourceLine]]] = {}
    for key, seconds in sampled.items():
        if seconds > 0 and (site := sites.get(key)):
            groups.setdefault(place_of(site), []).append((seconds, site))
    total = sum(sampled.values())
    lines = []
    for group in groups.values():
        seconds = sum(seconds for seconds, _ in group)
        lines.append(LineCost(max(group, key=lambda entry: entry[0])[1], seconds * seconds_each, seconds / total))
    return sorted(lines, key=lambda line: -line.seconds)
