"""Sampled seconds, gathered by line."""

from __future__ import annotations

from dataclasses import dataclass

from nbmonitor.recording.records import Site


@dataclass(frozen=True)
class Line:
    site: Site  # with the call that took most of the line's time
    seconds: float
    share: float  # of all the samples that it was among

    @property
    def is_named(self) -> bool:
        return bool(self.site.location or self.site.call)

    @property
    def text(self) -> str:
        return self.site.source or self.site.call or str(self.site.location)


def by_line(sampled: dict[str, float], sites: dict[str, Site], seconds_each: float = 1.0) -> list[Line]:
    """The costliest first. `seconds_each` turns a sampled second into a second of the run."""
    groups: dict[object, list[tuple[float, Site]]] = {}
    for key, seconds in sampled.items():
        if seconds > 0 and (site := sites.get(key)):
            groups.setdefault(site.location or (site.call, site.kind == "anomaly"), []).append((seconds, site))
    total = sum(sampled.values())
    lines = []
    for group in groups.values():
        seconds = sum(seconds for seconds, _ in group)
        lines.append(Line(max(group, key=lambda entry: entry[0])[1], seconds * seconds_each, seconds / total))
    return sorted(lines, key=lambda line: -line.seconds)
