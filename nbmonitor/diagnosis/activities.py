"""The whole cell, from its first line: preparing, training, evaluating and the rest, with the costliest lines."""

from __future__ import annotations

from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Activities, ActivityLine
from nbmonitor.recording.records import PausedLine, Run, SourceLine

MOST_LINES, LEAST_SHARE = 3, 0.02  # judgements: for each activity, and of the cell
MUCH_EVALUATING = 0.35  # a judgement, as a share of the run
IN_MODEL = "forward"
EVALUATION_CAUSE = "frequent-evaluation"  # shared by the findings that would shorten an evaluation


def evaluating_s(analysis: RunAnalysis) -> float:
    """Between the first and the last step of a training."""
    total = analysis.run.total
    in_loaders_s = sum(each.in_use_s for each in total.loaders.values() if each.only_evaluates)
    sampled_s = sum(total.loop.values())
    work, scale = analysis.run.work, analysis.whole.stepping_s / sampled_s if sampled_s else 0.0
    return min(total.active_s, max(0.0, in_loaders_s + scale * (work.evaluated_s - (work.backlog_s or 0.0))))


def activities(analysis: RunAnalysis) -> Activities:
    run, total = analysis.run, analysis.run.total
    if not run.trains:
        return Activities(0.0, 0.0, 0.0, run.total_s)
    in_model = run.paused_lines.get(IN_MODEL, PausedLine())
    before_s, after_s = (run.setup_s or 0.0) + total.between_s, run.closing_s or 0.0
    model_before_s, model_after_s = min(before_s, in_model.before_s), min(after_s, in_model.after_s)
    stepping_s = total.elapsed_s - total.between_s
    evaluated_s = evaluating_s(analysis) if total.updates or run.is_opaque else stepping_s
    return Activities(
        preparing=before_s - model_before_s,
        training=stepping_s - evaluated_s,
        evaluating=evaluated_s + model_before_s + model_after_s,
        other=after_s - model_after_s,
    )


def paused_lines(run: Run) -> list[tuple[ActivityLine, PausedLine]]:
    """The costliest first."""
    found = []
    for key, line in run.paused_lines.items():
        if (site := run.sites.get(key)) and not line.is_seen_once:
            before_s = line.before_s * run.trains
            for activity, seconds in (("preparing", before_s), ("other", line.before_s + line.after_s - before_s)):
                if seconds > 0 and seconds >= LEAST_SHARE * run.total_s:
                    found.append((ActivityLine(activity, site.location, site.source, seconds), line))
    return sorted(found, key=lambda each: -each[0].seconds)


def activity_lines(analysis: RunAnalysis, split: Activities) -> list[ActivityLine]:
    """Those of the training itself are a run's `lines`."""
    run, paused = analysis.run, [line for line, _ in paused_lines(analysis.run)]
    lines = [each for name in ("preparing", "other") for each in [p for p in paused if p.activity == name][:MOST_LINES]]
    costs = [(run.work.evaluation, evaluating_s(analysis))] if run.total.updates else _of_inference(analysis, split)
    for site, seconds in costs:
        if site and seconds > 0 and seconds >= LEAST_SHARE * run.total_s:
            lines.append(ActivityLine("evaluating", site.location, site.source, seconds))
    return sorted(lines, key=lambda line: -line.seconds)


def _of_inference(analysis: RunAnalysis, split: Activities) -> list[tuple[SourceLine | None, float]]:
    """The model's line gets what neither another line nor a loader took."""
    whole = analysis.whole
    others = [line for line in whole.host_lines if not whole.calls_model(line)]
    elsewhere_s = sum(line.seconds for line in others) + sum(wait.total_s for wait in whole.waits)
    named = [(line.site, line.seconds) for line in others if line.site.location and split.evaluating]
    return [(whole.run.work.call, split.evaluating - elsewhere_s), *named[: MOST_LINES - 1]]
