"""The sentence that gives a run's verdict."""

from __future__ import annotations

from nbmonitor.diagnosis import activities, ranks, words
from nbmonitor.diagnosis.analysis import MIN_SECONDS, MIN_STEPS, WORTH_ADVICE, RunAnalysis
from nbmonitor.diagnosis.results import DATA_LIMIT, HOST_LIMIT, WASTE, Finding

BUSY_CPU = 0.85  # a judgement: the share of the cores from which a user may take the CPU for the limit
NOTICED_WARMUP = 0.05  # a judgement: the share of a run that moves its other shares by a few points
LONG_PREPARING_S = 10.0  # a judgement: longer than imports and loading a model take


def headline(analysis: RunAnalysis, findings: list[Finding]) -> str:
    """`findings` include the muted ones."""
    if analysis.run.has_no_steps:
        is_idle = analysis.verdict == "host-bound"
        idle = (
            f"{analysis.machine.accelerator} idle for {words.duration(analysis.run.total_s)}"
            if is_idle
            else "No verdict"
        )
        return f"{idle}: no step of a model {'has been seen yet' if analysis.run.live else 'was seen'}"
    gaps = "" if analysis.verdict in ("unknown", "not-on-gpu") else _about_the_gaps(analysis)
    waste = next((each for each in findings if each.code in WASTE and each.severity != "info"), None)
    work = analysis.run.work
    if waste and analysis.verdict == "unknown":
        doing, seconds = {
            "repeated-predict": ("Calling predict", work.small_predictions and work.small_predictions.seconds),
            "recompiling": ("Compiling", work.recompiled and work.recompiled.seconds),
            "frequent-evaluation": ("Evaluating", activities.evaluating_s(analysis)),
        }.get(waste.code, ("", None))
        if seconds:
            share = min(1.0, seconds / analysis.run.total_s)
            return f"{doing} again and again has taken {words.percent(share)} of the time"
    sentence = (
        _wasteful(analysis, waste) if waste and analysis.verdict == "compute-bound" else _about_the_steps(analysis)
    )
    is_quiet = analysis.verdict == "compute-bound" and all(each.severity == "info" for each in findings)
    if not (waste or analysis.verdict in ("unknown", "not-on-gpu")):
        sentence += _about_warming_up(analysis)
    return sentence + (gaps or _about_other_code(analysis) or _what_was_checked(analysis, findings) * is_quiet)


def _what_was_checked(analysis: RunAnalysis, findings: list[Finding]) -> str:
    run = analysis.run
    trains, calls = bool(run.total.updates), run.total.calls
    of_torch = calls.calls and run.framework == "torch"
    # Work that is only queued on a GPU takes the host no time, so samples alone can miss an evaluation there.
    sees_evaluation = not run.gpu_indices or any(each.only_evaluates for each in run.total.loaders.values())
    # A single pass, or one after the last update, is not judged however long it takes.
    evaluates_little = activities.activities(analysis).evaluating < activities.MUCH_EVALUATING * run.total_s
    is_checked = {
        "padding": run.total.masks.rows and calls.masked and not run.compiled,
        "batching": not trains
        and calls.begun
        and (calls.single < calls.begun / 2 or run.inputs_independent is not None),
        "caching": not trains and calls.continued,
        "gradients": of_torch,
        "checkpointing": trains and of_torch and not run.compiled,
        "evaluation": trains and not run.no_lines and run.framework == "torch" and sees_evaluation and evaluates_little,
        "compiling": run.compiled or (run.framework != "torch" and not run.is_eager),
        "precision": of_torch and run.gpu_indices and not any(model.full_precision for model in run.models),
    }
    names = [
        name for name, checked in is_checked.items() if checked and all(name not in each.code for each in findings)
    ]
    return f". Checks of {words.listing(names)} found no waste" * bool(names)


def _wasteful(analysis: RunAnalysis, waste: Finding) -> str:
    is_known = analysis.device == "CPU" or analysis.gpu_busy_share is not None
    busy = f"The {analysis.device} is busy" if is_known else f"The model is on the {analysis.device}"
    return f"{busy}, but work is wasted on {WASTE[waste.code]}"


def _about_warming_up(analysis: RunAnalysis) -> str:
    """Without this, the headline's share would seem to contradict the time split."""
    return " (warming up is not counted)" * (analysis.tally.warmup_s > NOTICED_WARMUP * analysis.tally.elapsed_s)


def _about_other_code(analysis: RunAnalysis) -> str:
    """The verdict is only about the steps, which may be the smaller part."""
    run = analysis.run
    parts = {
        "Preparing took": activities.activities(analysis).preparing,
        f"The code after the last step {'has taken' if run.live else 'took'}": (run.closing_s or 0.0) * run.trains,
    }
    for took, seconds in parts.items():
        if seconds >= max(LONG_PREPARING_S, run.total_s / 2):
            share = words.percent(seconds / run.total_s)
            return f". {took} {words.duration(seconds)}, which is {share} of the whole time"
    return ""


def _about_the_gaps(analysis: RunAnalysis) -> str:
    """They do not decide the verdict, but burn the same quota as a wait for data, and are told from the same share."""
    total, idle_s = analysis.run.total, analysis.idle_between_s
    if (total.between_s if idle_s is None else idle_s) < DATA_LIMIT * total.elapsed_s:
        return ""
    if idle_s is None:
        return (
            f". That leaves out long gaps between passes, {words.percent(total.between_s / total.elapsed_s)} of the run"
        )
    return f". But it stood idle for {words.percent(idle_s / total.elapsed_s)} of the run, in long gaps between passes"


def _about_the_steps(analysis: RunAnalysis) -> str:
    verdict = analysis.verdict
    subject = "Training" if analysis.run.total.updates else "The model"
    if analysis.rank is not None and len(analysis.peers) > 1 and verdict in ("waiting-for-data", "host-bound"):
        subject = f"Rank {analysis.rank}"
    idle = f"{subject} stands idle" if analysis.device == "CPU" else f"{analysis.device} idle"
    if analysis.device != "CPU" and subject.startswith("Rank"):
        idle = f"{subject}: {idle}"
    other_code_s = analysis.own_host_s - analysis.feeding_s
    if verdict == "not-on-gpu":
        return f"{analysis.machine.accelerator} not used: the model runs on the CPU"
    if verdict == "waiting-for-data":
        costs = {wait.loader.label: wait.total_s for wait in analysis.waits[:3]}
        costs["the lines that make its batches"] = analysis.feeding_s
        names = [name for name, seconds in costs.items() if seconds >= max(costs.values()) / 3]
        if not analysis.knows_idle_time:
            waits = f"The loop waits for {words.listing(names)} {words.percent(analysis.data_share)} of the time"
            return f"{waits}; how much of that the {analysis.device} stands idle cannot be read here"
        other_code = analysis.share(other_code_s)
        more = f", and {words.percent(other_code)} more for other code" * (other_code >= HOST_LIMIT)
        return f"{idle} {words.percent(analysis.data_share)} of the time, waiting for {words.listing(names)}{more}"
    if verdict == "host-bound":
        cause = "held up by other code in the loop"
        if (analysis.exchange_s or 0.0) > other_code_s:
            cause = "exchanging gradients with the other ranks"
        elif analysis.waits_for_launches or sum(line.seconds for line in analysis.unjitted_lines) > other_code_s / 2:
            cause = "mostly waiting for the CPU to hand it work"
        more = f", and {words.percent(analysis.data_share)} more for data" * (analysis.data_share >= DATA_LIMIT)
        return f"{idle} {words.percent(analysis.host_share)} of the time, {cause}{more}"
    if verdict == "unknown":
        return _unknown(analysis)
    slowest = ranks.straggler(analysis.peers)
    if slowest and slowest.rank == analysis.rank:
        waiting = words.percent(ranks.usual_among_others(analysis.peers, slowest, ranks.exchange_share))
        return f"Rank {slowest.rank} is the limit: the other ranks stand idle for it {waiting} of the time"
    return _healthy(analysis)


def _healthy(analysis: RunAnalysis) -> str:
    cores, busy_cores = analysis.machine.cores, analysis.cores_busy
    cpu_is_full = cores and busy_cores and busy_cores >= BUSY_CPU * cores
    if analysis.run.is_opaque:
        return (
            f"The loop waits for data only {words.percent(analysis.data_share)} of the time; the rest is not measured"
        )
    computing = words.percent(analysis.share(analysis.time.compute))
    if analysis.device == "CPU":
        sentence = f"The model computes {computing} of the time"
        if analysis.host_runs_ahead:  # so loading that hides behind the model may still slow it down
            return f"{sentence}, on cores that it shares with the rest of the loop"
        return sentence + (", so a busy CPU is no alarm" if cpu_is_full else ", and is the limit")
    if analysis.gpu_busy_share is None:
        waiting = words.percent(analysis.data_share)
        data = f"waits for data {waiting} of the time" if analysis.waits else "has no loader to wait for"
        return f"The model is on the {analysis.device} and {data}; how busy it is cannot be read here"
    when = "while it trains" if _about_the_gaps(analysis) else "of the time"
    busy = "One of the GPUs is busy" if analysis.run.is_split else f"{analysis.device} busy"
    sentence = f"{busy} {computing} {when}: the model is the limit"
    return sentence + (", not the busy CPU" if cpu_is_full else "")


def _unknown(analysis: RunAnalysis) -> str:
    run = analysis.run
    if run.unseen:
        place = "" if analysis.device == "CPU" else f"the model is on the {analysis.device}, but "
        return f"No verdict: {place}its wait for data is not measured"
    if not analysis.run.model_ran and (analysis.enough_seen or not run.live):
        return f"No verdict: {words.count(run.total.batches, 'batch')} read, but no model ran"
    if analysis.enough_seen:
        data, unmeasured = map(words.percent, (analysis.data_share, analysis.share(analysis.time.unmeasured)))
        known = f"the loop waits for data {data} of the time, " * bool(analysis.waits)
        known += f"other code takes {words.percent(analysis.host_share)}, " * (analysis.host_share >= WORTH_ADVICE)
        return f"No verdict: {known}{'and ' * bool(known)}{unmeasured} of the time is not measured"
    lead = "Measuring" if run.live else "No verdict"
    if max(run.total.batches, run.steps) >= MIN_STEPS:
        return f"{lead}: under {MIN_SECONDS:g} s of {'training' if run.total.updates else 'work'} seen"
    return f"{lead}: fewer than {MIN_STEPS} batches or steps seen"
