"""Findings about the lines of one function together, where naming them one by one would hide what can be gained."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from nbmonitor.diagnosis import cost_model, library_advice, line_advice, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.cost_model import SlowLoader, is_worth_a_change
from nbmonitor.diagnosis.lines import LineCost
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import Run

# All of these are judgements.
SPREAD_OVER = 3  # a function has no one slow line if it takes this many times as long as its slowest
BESIDE_SLOWEST = 0.4  # lines with the same cure that add less than this to the slowest leave it named alone
OF_THE_REST = 0.25  # unless they take this much of what the slowest leaves, and so raise its gain by a third
OF_RUN = 0.2  # any loop has many small lines, so together they must take this much to be told of
CURED = 0.75  # the share of their time that advice must apply to, since the gain is that of them all

# The loop of a cell, a comprehension and a lambda are no functions to the user.
NAMELESS = re.compile(r"(^|\.<locals>\.)<\w+>$")


def in_loading(slow: SlowLoader, least_share: float) -> Iterator[Finding]:
    for lines in filter(_is_spread_out, _by_function(slow.lines)):
        share = slow.share_of_lines(lines)
        gain = slow.gain_without(slow.sharing(partial(SlowLoader.share_of_lines, lines=lines)))
        if share >= least_share and is_worth_a_change(gain):
            advice = _advice(lines, slow.analysis.run)
            finding = slow.finding(
                f"{words.percent(share)} of loading: {_name(lines)}",
                f"Together they take {words.duration(share * slow.load_s)} of each batch of {slow.loader.label}. "
                f"The slowest takes {words.percent(lines[0].share)} of loading{words.at_line(lines[0].text)}",
                advice or library_advice.offer_to_fix(slow.loader),
                gain,
                location=lines[0].site.location,
            )
            # With no cure of its own, it says little more than that loading is slow, so any cure stands before it.
            yield finding if advice else replace(finding, severity="info")


def in_loop(analysis: RunAnalysis, named: list[LineCost]) -> Iterator[tuple[Finding, list[LineCost]]]:
    """Each with the lines that it is about."""
    for own in _by_function([line for line in named if line.site.kind == "host" or line.site.in_inner_loop]):
        lines = own if _is_spread_out(own) else _cured_with_slowest(own, analysis)
        seconds, slowest = sum(line.seconds for line in lines), own[0]
        if analysis.is_worth_advice(seconds) and analysis.share(seconds) >= OF_RUN:
            finding = Finding(
                analysis.severity_in_loop,
                f"{analysis.part_of_run(seconds)}: {_name(lines)}",
                f"The model stands idle for them {analysis.for_each_step(seconds)}. "
                + "The step needs their results, so they count as loading. " * slowest.site.feeds_model
                + f"The slowest takes {analysis.part_of_run(slowest.seconds)}{words.at_line(slowest.text)}",
                _advice(lines, analysis.run),
                location=slowest.site.location,
                speedup=cost_model.gain_in_loop(analysis, seconds),
                cause=slowest.cause,
            )
            yield finding, lines


def _function_of(line: LineCost) -> str:
    return NAMELESS.sub("", line.site.location.function) if line.site.location else ""


def _name(lines: list[LineCost]) -> str:
    return f"{words.SEVERAL_LINES} " + (f"`{name}`" if (name := _function_of(lines[0])) else "the loop")


def _by_function(lines: list[LineCost]) -> list[list[LineCost]]:
    """The costliest stay first. Lines that feed the model stand apart from those that do not."""
    functions: dict[object, list[LineCost]] = {}
    for line in lines:
        if line.site.location:
            functions.setdefault((line.site.location.file, _function_of(line), line.site.feeds_model), []).append(line)
    return list(functions.values())


def _is_spread_out(lines: list[LineCost]) -> bool:
    return sum(line.share for line in lines) > SPREAD_OVER * lines[0].share


def _cured_with_slowest(lines: list[LineCost], analysis: RunAnalysis) -> list[LineCost]:
    """As the lines that draw a chart are. Empty if they add little to its time, and little to its gain."""
    alike = _advised(line_advice.for_line(lines[0].site, analysis.run), lines, analysis.run)
    least_s = min(BESIDE_SLOWEST * lines[0].seconds, OF_THE_REST * (analysis.tally.active_s - lines[0].seconds))
    return alike if alike[1:] and sum(line.seconds for line in alike[1:]) >= least_s else []


def _advised(advice: str, lines: list[LineCost], run: Run) -> list[LineCost]:
    return [line for line in lines if advice and line_advice.for_line(line.site, run) == advice]


def _advice(lines: list[LineCost], run: Run) -> str:
    least_s = CURED * sum(line.seconds for line in lines)
    given = dict.fromkeys(line_advice.for_line(line.site, run) for line in lines)
    return next((each for each in given if sum(line.seconds for line in _advised(each, lines, run)) >= least_s), "")
