"""The one figure: four panels on one time axis, as plain data that plotly.js and plotly.py both take."""

from __future__ import annotations

import html
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.results import DATA_LIMIT, Report
from nbmonitor.recording import series
from nbmonitor.recording.records import Machine, Recording, Run
from nbmonitor.recording.timeline import Point

# Each reads on white and on near-black, and lines in one panel also differ in dash.
BLUE, ORANGE, GREEN, PURPLE, GREY = "#3b82d9", "#e07b1a", "#1f9e6e", "#a06cd5", "#8a8f98"
GRID, STALL_FILL = "rgba(138,143,152,.2)", "rgba(224,123,26,.12)"
HEIGHT_PX, NARROW_HEIGHT_PX, HEADING_PX, TICKS_PX = 300, 580, 40, 22  # chosen so that the dashboard fits one screen
MAX_MARKS = 8  # a judgement: the names of runs that fit along the time axis
GAP_S = 0.25  # a judgement: points further apart than this have a pause between them


@dataclass(frozen=True)
class Curve:
    name: str
    series: str
    color: str
    unit: str
    scale: float = 1.0
    dash: str = "solid"
    width: float = 1.6
    right: bool = False  # on the panel's second axis
    in_legend: bool = True  # where room is short, the panel's title explains the dotted lines instead
    peaks: bool = False  # merged points show their highest value


@dataclass(frozen=True)
class Panel:
    title: str
    lines: list[Curve]
    top: float | None = None
    suffix: str = ""
    right_top: float | None = None
    right_least: float = 0  # the lowest top of that axis, so that noise does not fill it
    right_suffix: str = ""
    if_empty: str = ""  # is added to the title
    names_cells: bool = False  # above its lines, which leave room for that


def _panels(report: Report, present: Sequence[str]) -> list[Panel]:
    machine, waits = report.recording.machine, _wait_panel(present, _loaders_to_show(report, present))
    first = _gpu_panel(machine) if machine.gpus else _throughput_panel(present)
    if report.run and not report.run.loaders:
        waits = replace(waits, if_empty="; no loader was seen")
    return [replace(first, names_cells=True), waits, _cpu_panel(machine), _memory_panel(machine)]


def _fitted(panel: Panel, lines: list[Curve], traces: list[dict[str, Any]]) -> Panel:
    """To what it shows."""
    if not lines:
        return replace(panel, title=panel.title + panel.if_empty)
    peaks = [max(value or 0 for value in trace["y"]) for trace in traces]
    if panel.right_least:
        panel = replace(panel, right_top=max(panel.right_least, peaks[-1] * lines[-1].right))
    return replace(panel, top=1.14 * (panel.top or peaks[0])) if panel.names_cells else panel


def _gpu_panel(machine: Machine) -> Panel:
    lines, alone = [], len(machine.gpus) == 1
    # Each is narrower than the one under it, so cards with equal readings all stay in sight.
    colors, count = (GREEN, PURPLE, ORANGE, BLUE), len(machine.gpus)
    has_legend = count <= len(colors)  # more cards are named where the pointer is
    widths = [1.6 + 2.2 * above * has_legend for above in reversed(range(count))]
    for gpu, color, width in zip(machine.gpus, cycle(colors), widths, strict=False):
        name, use = gpu.device, series.of_gpu(gpu.slot, series.GPU_UTIL)
        unit = "%" if alone else "% busy"
        lines.append(Curve("busy" if alone else name, use, color, unit, width=width, in_legend=has_legend))
        if gpu.memory_bytes:
            memory, scale = series.of_gpu(gpu.slot, series.GPU_MEMORY), 100 / gpu.memory_bytes
            label = "memory" if alone else f"{name} memory"
            lines.append(Curve(label, memory, color, "%", scale, "dot", in_legend=alone, peaks=True))
    title = f"{machine.accelerator} use" + (" and memory" if alone else ", and memory (dotted)")
    return Panel(title, lines, top=100, suffix="%")


def _throughput_panel(present: Sequence[str]) -> Panel:
    name, key = ("samples", series.SAMPLES) if series.SAMPLES in present else ("steps", series.STEPS)
    return Panel("Throughput", [Curve(f"{name} a second", key, GREEN, "")])


def _wait_panel(present: Sequence[str], loaders: Sequence[str]) -> Panel:
    lines = []
    for name, color in zip(loaders, (ORANGE, PURPLE), strict=False):
        label = name if len(name) <= 18 else f"{name[:17]}…"
        lines.append(Curve(label, series.of_loader(name, series.LOADER_WAIT), color, " ms", peaks=True))
        queue = series.of_loader(name, series.LOADER_QUEUE)
        lines.append(Curve("batches ready", queue, color, "% of the most", dash="dot", right=True, in_legend=False))
    queued = any(line.right and line.series in present for line in lines)
    title = "Wait per batch" + ("; batches ready (dotted)" if queued else "")
    return Panel(title, lines, suffix=" ms", right_top=100, right_suffix="%")


def _cpu_panel(machine: Machine) -> Panel:
    lines = [
        Curve("training process", series.CPU_MAIN, BLUE, " cores"),
        Curve("workers", series.CPU_WORKERS, PURPLE, " cores", dash="dot"),
    ]
    limit = f", of {round(machine.cores, 2):g}" if machine.cores else ""
    return Panel(f"CPU cores in use{limit}", lines, top=machine.cores)


def _memory_panel(machine: Machine) -> Panel:
    limits = [("RAM", series.RAM, BLUE, "solid", machine.ram_bytes)]
    limits += [("/dev/shm", series.SHM, PURPLE, "dash", machine.shm_bytes)]
    lines = [
        Curve(name, key, color, f"% of {words.size(limit)}", 100 / limit, dash, peaks=True)
        for name, key, color, dash, limit in limits
        if limit
    ]
    lines.append(Curve("reads, MB/s", series.READS, GREY, "", 1e-6, "dot", right=True))
    limit = f", of {words.size(machine.ram_bytes)}" if machine.ram_bytes else ""
    return Panel(f"Memory{limit}, and file reads", lines, top=100, suffix="%", right_least=10)


def figure(report: Report, points: Sequence[Point]) -> dict[str, Any]:
    """Traces share `x`, which is given once. `narrow` holds the layout changes for a single column."""
    recording, end_s = report.recording, points[-1].end_s if points else 0.0
    unit_s, unit = (1, " s") if end_s < 600 else (60, " min") if end_s < 18_000 else (3600, " h")

    def x_of(seconds: float) -> float:
        return round(seconds / unit_s, {1: 1, 60: 3}.get(unit_s, 4))

    rows = _rows(points)
    present = list(dict.fromkeys(key for point in reversed(points) for key in point.values))
    if report.run and report.run.steps and not report.run.samples_per_s:  # then only some of them are known
        present = [key for key in present if key != series.SAMPLES]
    layout: dict[str, Any] = {
        "margin": {"l": 54, "r": 38, "t": 0, "b": 0},
        "font": {"size": 11, "color": GREY},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "hovermode": "x",
        "hoverlabel": {"bgcolor": "#fff", "font": {"color": "#222"}},  # the same in both themes
        "showlegend": True,
        "uirevision": f"{unit} {report.shown and report.shown.record.id}",  # a zoom lasts for as long as this does
        "annotations": [],
    }
    traces = []
    span = [x_of(points[0].start_s), x_of(end_s)] if points else [0.0, 10.0]
    for number, planned in enumerate(_panels(report, present), 1):
        lines = [line for line in planned.lines if line.series in present]
        drawn = [_trace(line, number, rows) for line in lines]
        panel = _fitted(planned, lines, drawn)
        traces += drawn
        layout |= _axes(panel, number, lines, span, unit)
        layout["annotations"].append(_label(f"<b>{panel.title}</b>", xref="paper", yref="paper", size=12))
    for key, value in _arrangement(2, HEIGHT_PX).items():
        _assign(layout, key, value)
    layout["shapes"] = [_shade(x_of(start), x_of(end)) for start, end in _waits_for_data(points)]
    for run in _marked_runs(recording, points):
        x = x_of(max(run.start_s, points[0].start_s))
        layout["shapes"].append(_shape("line", x, x, line={"color": GREY, "width": 1, "dash": "dot"}))
        place = {"xref": "x", "yref": "y domain", "x": x, "y": 1, "xshift": 2}
        layout["annotations"].append(_label(html.escape(run.name[:24], quote=False), size=10, **place))
    times = [x_of(seconds) for seconds, _ in rows]
    return {"x": times, "data": traces, "layout": layout, "narrow": _arrangement(1, NARROW_HEIGHT_PX)}


def _loaders_to_show(report: Report, present: Sequence[str]) -> list[str]:
    """Two fit: first those that the findings blame, then the shown run's costliest, then the latest of other runs."""
    prefix = series.of_loader("", series.LOADER_WAIT)
    drawable = [key.removeprefix(prefix) for key in present if key.startswith(prefix)]
    costliest = sorted(report.run.loaders if report.run else [], key=lambda loader: -loader.wait_s)
    wanted = [*(finding.loader for finding in report.findings), *(loader.name for loader in costliest), *drawable]
    chosen = [name for name in dict.fromkeys(wanted) if name and name in drawable][:2]
    return sorted(chosen, key=lambda name: ("train" not in name, name))  # so that each keeps its colour


def _rows(points: Sequence[Point]) -> list[tuple[float, Point | None]]:
    """Each point at its end. After a gap the line is broken, and starts again at the point's start."""
    rows: list[tuple[float, Point | None]] = []
    for point in points:
        if not rows or point.start_s - rows[-1][0] > GAP_S:
            rows += [(point.start_s, None)] * bool(rows) + [(point.start_s, point)]
        rows.append((point.end_s, point))
    return rows


def _trace(line: Curve, number: int, rows: list[tuple[float, Point | None]]) -> dict[str, Any]:
    spreads = [point and point.values.get(line.series) for _, point in rows]
    values = [spread and (spread.high if line.peaks else spread.mean) * line.scale for spread in spreads]
    return {
        "name": html.escape(line.name, quote=False),  # plotly reads tags in its labels
        "y": [v and (round(v) if v >= 20 else round(v, 2)) for v in values],
        "mode": "lines",
        "showlegend": line.in_legend,
        "line": {"color": line.color, "width": line.width, "dash": line.dash},
        "xaxis": _id("x", number),
        "yaxis": _id("y", number + 4 * line.right),
        "legend": _id("legend", number),
        # With no format, plotly adds the axis's unit too. Its own box for the name is faint on a dark page.
        "hovertemplate": f"%{{fullData.name}}: %{{y:,}}{line.unit}<extra></extra>",
    }


def _id(kind: str, number: int) -> str:
    return kind if number == 1 else f"{kind}{number}"


def _axes(panel: Panel, number: int, lines: list[Curve], span: list[float], unit: str) -> dict[str, Any]:
    def y_axis(top: float | None, suffix: str) -> dict[str, Any]:
        scale = {"range": [0, top * 1.08]} if top else {"rangemode": "tozero"}
        ticks = {"ticksuffix": suffix, "tickmode": "auto", "nticks": 4, "ticklabelstandoff": 4}
        return {"anchor": _id("x", number), "fixedrange": True, **ticks, **scale}

    x_axis = {"anchor": _id("y", number), "ticksuffix": unit, "range": span, "nticks": 6}
    drawn = {"zeroline": False, "gridcolor": GRID, "showticklabels": bool(lines), "showgrid": bool(lines)}
    axes: dict[str, Any] = {
        _id("xaxis", number): x_axis | drawn | {"showgrid": False, "showline": True, "linecolor": GRID},
        _id("yaxis", number): y_axis(panel.top, panel.suffix) | drawn,
        _id("legend", number): {"orientation": "h", "yanchor": "top", "font": {"size": 10}},
    }
    if number > 1:
        axes[_id("xaxis", number)]["matches"] = "x"
    if any(line.right for line in lines):
        overlay = {"overlaying": _id("y", number), "side": "right", "showgrid": False, "zeroline": False}
        axes[f"yaxis{number + 4}"] = y_axis(panel.right_top, panel.right_suffix) | overlay
    return axes


def _arrangement(columns: int, height_px: int) -> dict[str, Any]:
    """Where each panel, its title and its legend go, keyed as `Plotly.relayout` keys them."""
    row_height = columns / 4
    places: dict[str, Any] = {"height": height_px}
    for index in range(4):
        row, column = divmod(index, columns)
        left, right = (0, 1) if columns == 1 else ((0, 0.44), (0.56, 1))[column]
        top = 1 - row * row_height
        domain = (top - row_height + TICKS_PX / height_px, top - HEADING_PX / height_px)
        places |= {
            f"{_id('xaxis', index + 1)}.domain": [left, right],
            f"{_id('yaxis', index + 1)}.domain": [round(edge, 3) for edge in domain],
            f"{_id('legend', index + 1)}.x": left,
            f"{_id('legend', index + 1)}.y": round(top - 14 / height_px, 3),
            f"annotations.{index}.x": left,
            f"annotations.{index}.y": top,
        }
    return places


def _assign(layout: Any, path: str, value: Any) -> None:
    *parents, last = path.split(".")
    for key in parents:
        layout = layout[int(key) if key.isdigit() else key]
    layout[last] = value


def _label(text: str, size: int, **place: Any) -> dict[str, Any]:
    return {
        "text": text,
        "showarrow": False,
        "xanchor": "left",
        "yanchor": "top",
        "font": {"size": size},
        **place,
    }


def _shape(kind: str, x0: float, x1: float, **style: Any) -> dict[str, Any]:
    return {"type": kind, "x0": x0, "x1": x1, "y0": 0, "y1": 1, "yref": "y domain", "layer": "below", **style}


def _shade(x0: float, x1: float) -> dict[str, Any]:
    return _shape("rect", x0, x1, fillcolor=STALL_FILL, line={"width": 0})


def _waits_for_data(points: Sequence[Point]) -> list[tuple[float, float]]:
    spans: list[tuple[float, float]] = []
    for point in points:
        if (stall := point.values.get(series.STALL)) and stall.mean >= DATA_LIMIT:
            joins = spans and point.start_s - spans[-1][1] <= GAP_S
            spans.append((spans.pop()[0] if joins else point.start_s, point.end_s))
    return sorted(spans, key=lambda span: span[0] - span[1])[: 2 * MAX_MARKS]


def _marked_runs(recording: Recording, points: Sequence[Point]) -> list[Run]:
    """The latest runs in view, as many as have room for their names."""
    if not points:
        return []
    start_s, end_s = points[0].start_s, points[-1].end_s
    marked: list[Run] = []
    for run in reversed(recording.runs_since(start_s)):
        has_room = not marked or marked[-1].start_s - max(run.start_s, start_s) > (end_s - start_s) / MAX_MARKS
        if has_room and run.trains and run.end_s > start_s and run.start_s < end_s:
            marked.append(run)
    return marked
