"""Verdicts and findings for a terminal or a log."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from itertools import groupby

from nbmonitor.diagnosis import words
from nbmonitor.diagnosis.library_advice import WHAT_FIX_DOES
from nbmonitor.diagnosis.results import Comparison, Finding, JudgedRun, RankSummary, Report, RunSummary, Speedup

NOTHING_YET = "No training seen yet"
KAGGLE_WEEK_HOURS = {"GPU": 30, "TPU": 20}  # about: by Kaggle's docs, and for the TPU as others report it
SHORT_CELL_S, NEARLY_ALL = 2.0, 0.9  # judgements: a shorter cell is not split up, nor one so given to one activity
LISTED_RANKS = 16  # a judgement: as many as fit on a terminal's screen
PART_NAMES = {
    "data": "data",
    "worker_start": "worker start-up",
    "compute": "compute",
    "host": "other code",
    "exchange": "waiting for other ranks",
    "warmup": "warming up",
    "between": "between passes",
    "unmeasured": "not measured",
}
# The user's names and lines must not drive the terminal.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(lines: Iterable[str]) -> str:
    return "\n".join(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], line) for line in lines)


def clock(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


def moment(unix_s: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(unix_s))


def rates(run: RunSummary) -> dict[str, str]:
    known = {"steps/s": run.steps_per_s, "samples/s": run.samples_per_s, "tokens/s": run.tokens_per_s}
    return {unit: words.number(rate) for unit, rate in known.items() if rate}


def pace(run: RunSummary) -> list[str]:
    return [f"{rate} {unit}" for unit, rate in rates(run).items()]


def facts(run: JudgedRun) -> list[str]:
    left_s = run.record.pass_left_s or 0.0
    epoch = [f"{'epoch' if run.record.total.updates else 'this pass'} ends in {clock(left_s)}"] * (left_s >= 3)
    return [run.record.label, clock(run.record.total.elapsed_s), *pace(run.summary), *epoch]


def time_shares(run: RunSummary | RankSummary) -> list[tuple[str, str, float]]:
    """Key, name and share of each part that is large enough to show."""
    if not (run.duration_s and run.time_s) or run.verdict == "unknown" or run.time_s.between >= run.duration_s:
        return []
    seconds = {key: each or 0.0 for key, each in vars(run.time_s).items()}
    seconds["exchange"] = min(seconds["host"], run.exchange_s or 0.0)
    seconds["host"] -= seconds["exchange"]
    shares = ((key, name, seconds[key] / run.duration_s) for key, name in PART_NAMES.items())
    return [(key, name, share) for key, name, share in shares if share >= 0.005]


def shares_line(run: RunSummary | RankSummary) -> list[str]:
    return [f"{name} {words.percent(share)}" for _, name, share in time_shares(run)]


def activity_shares(run: RunSummary) -> list[tuple[str, float]]:
    """Of the whole cell. None where it all went to one thing, which the rest of the view is about."""
    shares = [(name, seconds / run.total_s) for name, seconds in vars(run.activities_s).items() if seconds > 0]
    is_mixed = run.total_s >= SHORT_CELL_S and max((share for _, share in shares), default=1.0) < NEARLY_ALL
    return (
        [each for each in shares if each[1] >= 0.005]
        if is_mixed or (run.activity_lines and run.verdict == "unknown")
        else []
    )


def whole_cell(run: RunSummary) -> str:
    shares = ", ".join(f"{name} {words.percent(share)}" for name, share in activity_shares(run))
    return f"All {words.duration(run.total_s)}, from the first line: {shares}" if shares else ""


def ranks_on_show(run: RunSummary, most: int) -> list[RankSummary]:
    """Of a large job: the one that the verdict is about, those that died, and then the first."""
    chosen = sorted(run.ranks, key=lambda each: (each.rank != run.rank, not each.fate))[:most]
    return sorted(chosen, key=lambda each: each.rank)


def holds_up_the_job(run: RunSummary) -> int | None:
    """The rank that the others wait for."""
    return next((finding.rank for finding in run.findings if finding.code == "straggler-rank"), None)


def rank_facts(rank: RankSummary) -> str:
    facts = [*shares_line(rank), *([rank.fate] if rank.fate else [])]
    return ", ".join(facts) or ("starting" if rank.steps is None else words.count(rank.steps, "step"))


def gain(speedup: Speedup, meaning: str = " as fast") -> str:
    return f"{speedup.expected:.1f}×{meaning} ({speedup.low:.1f} to {speedup.high:.1f})"


def by_cause(findings: list[Finding]) -> list[list[Finding]]:
    """For each cause, its best cure and then the other ways."""
    return [list(ways) for _, ways in groupby(findings, lambda finding: finding.cause)]


def expectation(finding: Finding) -> str:
    """A gain is promised only of a cure. That of no wait, no work or a line that `fix` has yet to try is a limit."""
    are_several = f": {words.SEVERAL_LINES} " in finding.title.partition("`")[0]
    lead = "expect " if finding.fix else "without them, " if are_several else "without it, "
    if finding.code in ("slow-loader", "slow-first-pass"):
        lead = "with no wait for it, "
    elif finding.code == "cpu-limit":
        lead = "if loading took no work, "
    elif finding.code == "slow-line" and finding.fix.endswith(WHAT_FIX_DOES):
        lead = "without these lines, " if are_several else "without this line, "
    elif finding.code == "slow-line" and finding.fix.startswith("If "):
        lead = "if so, expect "
    return lead + gain(finding.speedup) if finding.speedup else ""


def finding_lines(finding: Finding, is_other_way: bool = False) -> list[str]:
    where = f" ({finding.location})" if finding.location else ""
    expect = f" {expectation(finding).capitalize()}." if finding.speedup else ""
    title = f"[{'or' if is_other_way else finding.severity}: {finding.code}] {finding.title}{where}"
    code = [f"    {line}" for line in (finding.snippet or "").splitlines()]
    lines = [title, f"  {finding.evidence}", *filter(str.strip, [f"  {(finding.fix + expect).strip()}"]), *code]
    return [("    " if is_other_way else "  ") + line for line in lines]


def notes(report: Report) -> list[str]:
    """The report's notes, after one on the GPU time that its run lost."""
    run = report.run
    if not (run and run.gpu_lost_s and run.verdict not in ("compute-bound", "unknown")):
        return report.notes
    hours, lost = run.gpu_lost_s / 3600, words.duration(run.gpu_lost_s)
    device = report.recording.machine.accelerator
    if report.recording.machine.service == "Kaggle":
        lost = f"{lost}, or " * (hours < 1) + (f"{hours:.2f}" if hours >= 0.01 else "under 0.01")
        lost += f" hours of Kaggle's quota of about {KAGGLE_WEEK_HOURS[device]} a week"
    kind = "unused" if run.verdict == "not-on-gpu" or not run.steps else "lost to waiting"
    return [f"{device} time {kind} in this run: {lost}.", *report.notes]


def before_and_after(comparison: Comparison, run: RunSummary) -> str:
    """Says how its rates differ from those that are shown for `run`, which is the later one."""
    may_evaluate = comparison.unit == "samples/s" and run.activities_s.training and len(run.loaders) > 1
    unit = "training samples/s" if may_evaluate else comparison.unit
    rates = f"{words.number(comparison.rate_before)} → {words.number(comparison.rate_after)} {unit}"
    rates += " with pauses counted" * comparison.with_pauses
    times = f"{comparison.gain:.1f}" if comparison.gain >= 0.1 else f"{comparison.gain:.1g}"  # never "0.0"
    sentence = f"Since {comparison.before}: {rates}, {times}× as fast."
    if predicted := comparison.predicted:
        expected = words.number(comparison.rate_before * predicted.expected)
        sentence += f" The advice predicted {expected} {unit}, or {gain(predicted)}."
    if comparison.one_time_s and comparison.gain_with_one_time:
        sentence += (
            f" But {words.duration(comparison.one_time_s)} more went by before the first batch. If that work was part "
            f"of the change, this run was {comparison.gain_with_one_time:.1f}× as fast in all"
        )
        epochs = comparison.pays_after_epochs
        sentence += f", and the work pays for itself after {max(epochs, 0.1):.1f} epochs." if epochs else "."
    return sentence


def table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def side_by_side(before: JudgedRun, after: JudgedRun, comparison: Comparison | None) -> str:
    has_workers = any(loader.num_workers for run in (before, after) for loader in run.summary.loaders)

    def column(run: RunSummary) -> dict[str, str]:
        figures = {"": run.name, "verdict": run.verdict, "duration": clock(run.duration_s), **rates(run)}
        figures |= {name: words.percent(share) for _, name, share in time_shares(run)}
        return figures | {f"workers of {each.name}": str(each.num_workers) for each in run.loaders if has_workers}

    columns = [column(before.summary), column(after.summary)]
    lines = table([[name, *(each.get(name, "-") for each in columns)] for name in columns[0] | columns[1]])
    return printable([*lines, *([before_and_after(comparison, after.summary)] if comparison else [])])


def verdict_line(run: RunSummary) -> str:
    return f"nbmonitor: {run.name}: {run.headline} [{run.verdict}]"


def about_run(run: RunSummary | None, findings: list[Finding], notes: Iterable[str]) -> str:
    lines = [verdict_line(run) if run else f"nbmonitor: {NOTHING_YET}"]
    if run:
        lines.append("  " + ", ".join([clock(run.duration_s), *pace(run), *shares_line(run)]))
        lines += [f"  {each}" for each in [whole_cell(run)] if each]
        lines += [f"  rank {rank.rank}: {rank_facts(rank)}" for rank in ranks_on_show(run, LISTED_RANKS)]
        if run.comparison:
            lines.append(f"  {before_and_after(run.comparison, run)}")
    for ways in by_cause(findings):
        lines += [line for finding in ways for line in finding_lines(finding, finding is not ways[0])]
    return printable([*lines, *(f"  {note}" for note in notes)])


def about_full_memory(report: Report, scope: str) -> str:
    """For the place under that cell's traceback. Empty unless it ran out of GPU memory."""
    found = (each for each in report.findings if each.code == "out-of-memory" and each.title.startswith(f"{scope} "))
    return "".join(
        printable([f"nbmonitor: {each.title}.", f"  {each.evidence}", f"  {each.fix}", ""]) for each in found
    )


def status(report: Report, most_findings: int | None = None) -> str:
    return about_run(report.run, report.findings[:most_findings], notes(report))


def whole(report: Report) -> str:
    """Every listed run that trained, with the latest last."""
    earlier = [run.summary for run in reversed(report.others) if run.record.trains]
    return "\n".join([*(about_run(run, run.findings, ()) for run in earlier), status(report)])
