"""Before and after: a run beside the earlier one that it may have mended."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from itertools import chain, islice

from nbmonitor.diagnosis import activities, throughput
from nbmonitor.diagnosis.results import Comparison, Finding, JudgedRun, Speedup
from nbmonitor.errors import UserError
from nbmonitor.recording.records import Loader, Recording, Run

LOOK_BACK_RUNS = 10  # a judgement: the test cells and failed tries that may lie between a run and its fix
CLEARLY_FASTER = 1.2  # a judgement: more than two runs of the same code differ by
LEAST_LEFT = 0.05  # ten times the most by which a gain is rounded
NOTICED_S = 0.5  # a judgement: a shorter one-time cost is not worth a sentence


def choose_two(recording: Recording, words: list[str]) -> tuple[Run, Run]:
    """The runs meant by `4 7`, `cell 4 cell 7` or two names; with no words, the last two that trained."""
    by_name = {name: run for run in recording.runs for name in (run.cell or run.name.partition(": ")[0], run.name)}
    if not words:
        trained = [run for run in recording.runs if run.trains]
        if len(trained) < 2:
            raise UserError(f"there are not two runs to compare yet, only {len(trained)}; train again first")
        return trained[-2], trained[-1]
    for split in range(1, len(words)):
        names = (" ".join(part).strip(",") for part in (words[:split], words[split:]))
        before, after = (by_name.get(name) or by_name.get(f"cell {name.removeprefix('cell')}") for name in names)
        if before and before is after:  # a name that was given twice
            namesakes = [run for run in recording.runs if run.name == before.name]
            if len(namesakes) < 2:
                raise UserError(f"both of those are the one run {before.name}; name two different runs")
            return namesakes[-2], namesakes[-1]
        if before and after:
            return before, after
    known = ", ".join(list(by_name)[-10:]) or "none yet"
    raise UserError(f"{' '.join(words)!r} does not name two runs; the runs are: {known}")


def predecessors(recording: Recording, run: Run) -> Iterator[Run]:
    """The latest runs before this one that did the same work, the nearest first."""
    trained = (each for each in recording.runs_before(run) if each.trains) if run.trains else iter(())
    return (each for each in islice(trained, LOOK_BACK_RUNS) if _is_same_work(each, run))


def _is_same_work(earlier: Run, run: Run) -> bool:
    """Both train, generate or only infer, with the same model or on the same data."""
    if len({(bool(each.total.updates), throughput.generates(each)) for each in (earlier, run)}) > 1:
        return False
    namesakes = [(loader, run.loaders[name]) for name, loader in earlier.loaders.items() if name in run.loaders]
    if _is_other_model(earlier, run):  # a loader's name alone says little, since every notebook has a `train_loader`
        return any(_is_same_data(*pair) for pair in namesakes)
    return bool(namesakes) or _size(earlier) == _size(run)


def _is_other_model(earlier: Run, run: Run) -> bool:
    return _differ([_size(earlier), _size(run)])


def _size(run: Run) -> int:
    """Of its largest model."""
    return max((sum(model.parameters.values()) for model in run.models), default=0)


def _is_same_data(earlier: Loader, later: Loader) -> bool:
    examples = [(each.length or 0) * (each.batch_size or 0) for each in (earlier, later)]
    is_named_by_user = earlier.kind == "DataLoader"  # all of tf.data's or of Keras's share one name
    return earlier.dataset == later.dataset and (all(examples) or is_named_by_user) and not _differ(examples)


def compare(earlier: JudgedRun, later: JudgedRun) -> Comparison | None:
    before, after = earlier.record, later.record
    both = [_work_done(run) for run in (before, after)]
    examples = [throughput.examples_in_an_update(run) for run in (before, after)]
    if _differ(examples) and not all(work["samples/s"] for work in both):
        for work, each, run in zip(both, examples, (before, after), strict=True):  # a step is no longer the same work
            work["samples/s"] = each * run.total.updates
    unit = next((unit for unit in both[0] if both[0][unit] and both[1][unit]), None)
    # A rate leaves out compiling and gaps, unless they are the very thing that was to be changed.
    about_pauses = [each for each in earlier.advice if _is_about_pauses(each, before)]
    seconds = [run.total.elapsed_s if about_pauses else run.total.active_s for run in (before, after)]
    if unit is None or not all(seconds):
        return None
    # Where no side of the input is known to be the batch, nothing says what a step of another size is worth.
    if unit == "steps/s" and not all(examples) and _may_differ_in_step_size(before, after):
        return None
    rate_before, rate_after = both[0][unit] / seconds[0], both[1][unit] / seconds[1]
    advised = earlier.advice * (is_telling(later, rate_after / rate_before) and not _is_other_model(before, after))
    standing = set(map(_subject, later.findings))
    by_settings = (finding for finding in advised if _settings_followed(finding, before, after))
    changed = (
        finding for finding in advised if finding.loader not in after.fixes
    )  # `fix` hides others, but cures no run
    is_other_work = rate_after < rate_before  # a cost that is merely gone slows nothing, so more has changed
    gone = (each for each in changed if not (each.settings or is_other_work) and _subject(each) not in standing)
    is_cured = any(loader.is_cured for loader in after.loaders.values())
    followed = next((each for each in chain(by_settings, gone) if is_cured or each.code != "measured-fix"), None)
    predicted_for_s = before.total_s if followed in about_pauses else before.total.elapsed_s
    compared = Comparison(
        before=before.name,
        unit=unit,
        rate_before=rate_before,
        rate_after=rate_after,
        finding=followed.code if followed else None,
        predicted=_as_gain_of(seconds[0], followed.speedup, predicted_for_s) if followed and followed.speedup else None,
        with_pauses=bool(about_pauses),
    )
    return _with_one_time_cost(compared, before, after)


def _differ(sizes: Sequence[float]) -> bool:
    return 0 < CLEARLY_FASTER * min(sizes) < max(sizes)


def _may_differ_in_step_size(*runs: Run) -> bool:
    """A pass of another length may be the same data in batches of another size."""
    trained_on = ((run.loaders[name] for name, each in run.total.loaders.items() if each.trained_on) for run in runs)
    lengths = [max((loader.length or 0 for loader in loaders), default=0) for loaders in trained_on]
    is_known_in_one = len({bool(_work_done(run)["samples/s"]) for run in runs}) > 1 and all(run.loaders for run in runs)
    is_unsure = _differ(lengths) if all(lengths) else is_known_in_one
    return is_unsure or _differ([run.work.input_values for run in runs])


def is_telling(later: JudgedRun, gain: float) -> bool:
    """A run that ended too soon for a verdict has no findings, whether it was mended or has crashed."""
    return later.summary.verdict != "unknown" or gain > CLEARLY_FASTER


def _is_about_pauses(finding: Finding, run: Run) -> bool:
    """The gain of such a finding is that of the whole cell."""
    is_paused = any(line.location == finding.location and each.times > 1 for line, each in activities.paused_lines(run))
    return finding.code == "recompiling" or (finding.code == "slow-line" and not finding.loader and is_paused)


def _as_gain_of(part_s: float, gain: Speedup, whole_s: float) -> Speedup | None:
    """The same saving, set against only that part of the time. None if the gain's rounding would decide it."""
    left_s = part_s - whole_s * (1 - 1 / gain.expected)
    if left_s < LEAST_LEFT * whole_s / gain.expected**2:
        return None
    return Speedup(*(round(each * part_s / left_s / gain.expected, 2) for each in astuple(gain)))


def _work_done(run: Run) -> dict[str, float]:
    """In each unit, the most telling first. Evaluation is not the work of a training."""
    total = run.total
    # A short evaluation may get no line sample in one run and some in the next. So beside a loader that is trained on,
    # any other counts as one.
    has_training_loader = any(each.trained_on for each in total.loaders.values())
    others = (each for each in total.loaders.values() if total.updates and not each.trained_on)
    evaluated = sum(each.samples for each in others if has_training_loader or each.only_evaluates)
    return {
        "tokens/s": throughput.tokens(run, total) * throughput.generates(run),
        "samples/s": max(0, throughput.examples(run, total) - evaluated),
        "steps/s": run.steps,
    }


def _with_one_time_cost(compared: Comparison, before: Run, after: Run) -> Comparison:
    """A rate leaves out work that was moved before the first batch, such as filling a cache."""
    if before.setup_s is None or after.setup_s is None or compared.gain < CLEARLY_FASTER:
        return compared
    one_time_s, active_s = max(0.0, after.setup_s - before.setup_s) + after.other_cells_s, after.total.active_s
    if one_time_s < max(NOTICED_S, (CLEARLY_FASTER - 1) * active_s):
        return compared
    saved_s, epochs = active_s * (compared.gain - 1), _epochs(after)
    return replace(
        compared,
        one_time_s=one_time_s,
        gain_with_one_time=compared.gain * active_s / (active_s + one_time_s),
        pays_after_epochs=epochs and epochs * one_time_s / saved_s,
    )


def _epochs(run: Run) -> float | None:
    """The passes over its main loader. One of unknown length counts only once it is over."""
    if (name := run.total.main_loader) is None:
        return None
    tally, length = run.total.loaders[name], run.loaders[name].length
    return tally.batches / length if length else None if run.live else tally.passes


def _subject(finding: Finding) -> tuple[str, str]:
    """Its kind and the code that it quotes: a cell that is run again has another number."""
    return finding.code, finding.title.partition("`")[2]


def _settings_followed(finding: Finding, before: Run, after: Run) -> bool:
    old = before.loaders.get(finding.loader or before.total.main_loader or "")
    new = after.loaders.get(finding.loader or "") or after.loaders.get(after.total.main_loader or "")
    return any(
        _is_towards(getattr(old, name, None), getattr(new, name, None), advised)
        for name, advised in (finding.settings or {}).items()
    )


def _is_towards(old: object, new: object, advised: object) -> bool:
    if isinstance(old, int) and isinstance(new, int) and isinstance(advised, int):
        return (new - old) * (advised - old) > 0
    return old != new
