"""Evaluation takes a large part of a training run."""

from __future__ import annotations

from collections.abc import Iterator

from nbmonitor.diagnosis import activities, cost_model, words
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.results import Finding
from nbmonitor.recording.records import KERAS_PREDICTS_ON, Run

# Judgements: the fewest evaluations that are frequent, and the share of the run to aim for.
OFTEN, AIM = 5, 0.1
# Judgements: the most to thin them out by, and the batches beside which training that is still queued weighs little.
RAREST, MANY_BATCHES = 50, 30
SETTINGS = {
    "transformers": " Raise `eval_steps` in `TrainingArguments`.",
    "lightning": " Raise `check_val_every_n_epoch` or `val_check_interval` in `Trainer`.",
    "keras": " Raise `validation_freq` in `fit`.",
}
SINGLE = " {name} also gives one example at a time. If they have the same shape, a larger `batch_size` is faster."


def _takes_one_at_a_time(run: Run, name: str) -> bool:
    """Where training does so too, there is probably a reason."""
    return run.loaders[name].batch_size == 1 and any((each.batch_size or 0) > 1 for each in run.loaders.values())


def check(analysis: RunAnalysis) -> Iterator[Finding]:
    run, whole, seconds = analysis.run, analysis.whole, activities.evaluating_s(analysis)
    loaders = {name: each for name, each in run.total.loaders.items() if each.only_evaluates}
    times = max((each.passes for each in loaders.values()), default=run.work.evaluations)
    is_judged = analysis.enough_seen and not analysis.misses_gpu  # its share is known even where the verdict is not
    least_times = 2 if loaders else 1  # a single pass may as well make the features, or the predictions to hand in
    is_much = times >= least_times and whole.share(seconds) >= activities.MUCH_EVALUATING
    if not (is_judged and run.total.updates and is_much):
        return
    batches = max((each.batches for each in loaders.values()), default=0)
    may_be_backlog = analysis.device != "CPU" and run.framework == "torch" and run.work.backlog_s is None
    if may_be_backlog and batches < MANY_BATCHES * times:
        return
    rarer = max(2, min(RAREST, times // 2, round(seconds / max(AIM * (run.total.active_s - seconds), 1e-9))))
    line = run.work.evaluation
    over = f" on {words.listing(list(loaders), most=3)}" * bool(loaders)
    is_frequent = times >= OFTEN
    advice = f"Evaluate once where you now evaluate {rarer} times, or use a fixed part of the data."
    predicting = run.total.loaders.get(KERAS_PREDICTS_ON)
    is_by_callback = predicting is not None and predicting.passes >= OFTEN  # which no setting of Keras's makes rarer
    advice += SETTINGS.get(run.trainer or "", "") * (not is_by_callback)
    advice = advice if is_frequent else "While you train, a fixed part of the data may do."
    yield Finding(
        "warning" if is_frequent else "info",
        f"Evaluation takes {words.percent(whole.share(seconds))} of the training loop",
        f"The model was evaluated{over} {'' if loaders else 'at least '}{words.count(times, 'time')} in "
        f"{words.count(run.steps, 'step')}{words.at_line(line.source if line else '')}",
        advice + "".join(SINGLE.format(name=name) for name in loaders if _takes_one_at_a_time(run, name)),
        location=line.location if line else None,
        speedup=cost_model.speedup(whole, seconds * (1 - 1 / rarer), doubt=0.3) if is_frequent else None,
        cause=activities.EVALUATION_CAUSE,
    )
