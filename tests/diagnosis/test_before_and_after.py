"""Which runs are compared, and when advice counts as followed."""

from dataclasses import replace

import pytest

from nbmonitor.diagnosis.comparison import predecessors
from nbmonitor.diagnosis.summary import Diagnoser, summarize
from nbmonitor.errors import UserError
from nbmonitor.recording.records import Loader, Location, Model, Recompiled, SourceLine
from nbmonitor.recording.tally import Calls
from nbmonitor.views import text
from tests.support.player import LOADER, Player


def slow(player):
    player.epoch(0.0, 0.1, log_s=0.3)


def fixed(player):
    player.epoch(0.0, 0.1)


def crashed(player):
    player.epoch(0.0, 0.1, log_s=0.3, batches=2)


def evaluation(player):
    current = player.run.pass_began(replace(LOADER, name="test_loader"))
    for _ in range(20):
        player.batch(current, 0.0)
        player.spend("forward", 0.1)
        player.run.step(forwards=1)


def recording_of(*cells):
    player = Player()
    for cell in cells:
        player.begin(cell.__name__)
        cell(player)
    player.recorder.close()
    return player.recorder.recording()


@pytest.mark.parametrize("between", [(), (evaluation,), (crashed,), (evaluation, crashed, evaluation)])
def test_a_fix_is_compared_with_the_slow_run_whatever_lies_between(between):
    comparison = summarize(recording_of(slow, *between, fixed)).runs[-1].comparison
    assert (comparison.before, comparison.finding) == ("slow", "slow-line")
    assert comparison.gain == pytest.approx(4)


@pytest.mark.parametrize(
    ("parameters", "data", "expected"),
    [
        (1000, {"dataset": "TensorDataset"}, "slow-line"),
        (1100, {}, "slow-line"),
        (9000, {}, None),
        (9000, {"dataset": "Texts"}, "not compared"),
        (9000, {"length": 500}, "not compared"),
        (9000, {"length": None}, None),
    ],
)
def test_another_model_is_compared_only_on_the_same_data_and_proves_no_advice(parameters, data, expected):
    def with_model(run, size, **loader):
        loaders = {name: replace(each, **{"length": 20} | loader) for name, each in run.loaders.items()}
        return replace(run, models=(Model("model", {"cpu": size}),), loaders=loaders)

    recording = recording_of(slow, fixed)
    runs = (with_model(recording.runs[0], 1000), with_model(recording.runs[1], parameters, **data))
    comparison = summarize(replace(recording, runs=runs)).runs[-1].comparison
    assert (comparison.finding if comparison else "not compared") == expected


def fitting(log_s, **loader):
    """As Keras does on TensorFlow, where the batches are fetched inside the graph."""

    def cell(player):
        current = player.run.pass_began(Loader("the training data", "Dataset", kind="tf.data", **loader))
        for _ in range(20):
            player.spend("log", log_s)
            player.spend("forward", 0.1)
            player.run.graph_ran(current, 0.1, 0.0, 1)
            player.run.step(1, 1)

    return cell


@pytest.mark.parametrize(
    ("before", "after", "unit"),
    [
        ({}, {}, "steps/s"),
        ({"length": 20}, {"length": 20, "batch_size": 32}, "steps/s"),
        ({"length": 80, "batch_size": 8}, {"length": 20, "batch_size": 32}, "samples/s"),
        ({"length": 80}, {"length": 20}, None),
        ({}, {"batch_size": 32}, None),
    ],
)
def test_steps_of_keras_are_not_compared_where_the_batch_size_may_have_changed(before, after, unit):
    comparison = summarize(recording_of(fitting(0.3, **before), fitting(0.0, **after))).runs[-1].comparison
    assert (comparison and comparison.unit) == unit


@pytest.mark.parametrize(("sizes", "is_compared"), [({}, False), ({"length": 20, "batch_size": 32}, True)])
def test_the_name_that_keras_gives_to_all_data_does_not_make_it_the_same(sizes, is_compared):
    recording = recording_of(fitting(0.3, **sizes), fitting(0.0, **sizes))
    runs = (replace(run, models=(Model("model", {"cpu": 1000 * 9**n}),)) for n, run in enumerate(recording.runs))
    assert bool(summarize(replace(recording, runs=tuple(runs))).runs[-1].comparison) == is_compared


def test_generating_is_not_compared_with_scoring():
    def generation(player):
        evaluation(player)
        player.run.calls_seen(Calls(calls=20, begun=1, examples=1, continued=19, generated=20))

    recording = recording_of(evaluation, generation, evaluation)
    assert list(predecessors(recording, recording.runs[2])) == [recording.runs[0]]


def after_compiling(cell, seconds=30):
    def compiled(player):
        player.run.step(forwards=1)
        player.run.warmup_began()
        player.now += seconds
        player.run.warmup_ended(player.now)
        cell(player)

    return compiled


def test_a_prediction_is_set_against_the_same_time_as_the_rate():
    before, after = summarize(recording_of(after_compiling(slow), fixed)).runs
    assert before.findings[0].speedup.expected == pytest.approx(38 / 32, abs=0.01)
    assert after.comparison.predicted.expected == pytest.approx(8 / (8 - 38 * (1 - 1 / 1.19)), abs=0.01)
    assert after.comparison.predicted.low < after.comparison.gain < after.comparison.predicted.high


def test_no_prediction_is_drawn_from_a_gain_that_rounding_has_swallowed():
    assert summarize(recording_of(after_compiling(slow, 900), fixed)).runs[-1].comparison.predicted is None


def test_a_run_that_did_little_but_compile_says_so_and_is_compared_with_its_cure():
    def recompiling(player):
        after_compiling(lambda player: player.epoch(0.0, 0.02))(player)
        player.run.work_described(recompiled=Recompiled("step", None, 20, 28.0, "another shape", "jax"))

    before, after = summarize(recording_of(recompiling, fixed)).runs
    assert before.headline == "Compiling again and again has taken 92% of the time"
    assert (after.comparison.finding, after.comparison.gain) == ("recompiling", pytest.approx(30.4 / 2))


def folds(preparing_s):
    def cell(player):
        player.run.line_found("features", SourceLine(Location("cell 1", 2, "<module>"), "make()", None, "host"))
        for seconds in preparing_s:
            for _ in range(seconds):
                player.now += 1
                player.recorder.pause_sampled(player.run, "features", 1.0, True)
            fixed(player)

    return cell


def test_work_that_was_taken_out_of_each_fold_shows_as_a_gain():
    comparison = summarize(recording_of(folds([9, 9, 9]), folds([9, 0, 0]))).runs[-1].comparison
    assert (comparison.finding, comparison.with_pauses) == ("slow-line", True)
    assert comparison.gain == pytest.approx(24 / 6, rel=0.03)
    assert comparison.predicted.expected == pytest.approx(comparison.gain, rel=0.03)


def test_an_evaluation_is_left_out_of_both_rates_whether_or_not_a_sample_fell_on_it():
    def slow_and_sampled(player):
        slow(player)
        evaluation(player)
        player.run.forward_sampled(0.1)

    def fixed_and_missed(player):
        fixed(player)
        evaluation(player)

    run = summarize(recording_of(slow_and_sampled, fixed_and_missed)).runs[-1]
    assert run.comparison.gain == pytest.approx(10 / 4)
    assert "training samples/s" in text.before_and_after(run.comparison, run)


def test_a_training_whose_only_loader_evaluates_is_compared_in_steps():
    def by_hand(log_s):
        def cell(player):
            for _ in range(20):
                player.spend("log", log_s)
                player.spend("forward", 0.1)
                player.run.step(updates=1)
            evaluation(player)
            player.run.forward_sampled(0.1)

        return cell

    assert summarize(recording_of(by_hand(0.3), by_hand(0.0))).runs[-1].comparison.unit == "steps/s"


@pytest.mark.parametrize(("rows", "calls"), [(128, 1), (32, 4)])
def test_larger_steps_with_no_loader_are_compared_in_samples(rows, calls):
    def by_hand(rows, calls):
        def cell(player):
            player.run.calls_seen(Calls(7 * calls, 7, 7 * calls, 7 * calls, 7 * calls * rows))
            for _ in range(20):
                player.spend("log", 0.3)
                player.spend("forward", 0.1)
                player.run.step(updates=1)

        return cell

    comparison = summarize(recording_of(by_hand(32, 1), by_hand(rows, calls))).runs[-1].comparison
    assert (comparison.unit, comparison.gain) == ("samples/s", pytest.approx(4))


@pytest.mark.parametrize(("values", "unit"), [(160, "steps/s"), (0, "steps/s"), (640, None), (40, None)])
def test_steps_whose_samples_cannot_be_counted_are_compared_only_while_they_keep_their_size(values, unit):
    def by_hand(values):
        def cell(player):
            player.run.work_described(input_values=values)
            for _ in range(20):
                player.spend("log", 0.3)
                player.spend("forward", 0.1)
                player.run.step(updates=1)

        return cell

    comparison = summarize(recording_of(by_hand(160), by_hand(values))).runs[-1].comparison
    assert (comparison and comparison.unit) == unit


def test_a_healthy_run_ends_the_comparison():
    assert summarize(recording_of(slow, fixed, fixed)).runs[-1].comparison is None


def test_a_run_that_crashed_at_once_is_not_set_beside_the_last():
    assert summarize(recording_of(slow, crashed)).runs[-1].comparison is None


def test_a_slower_run_with_another_cause_is_not_held_against_the_advice():
    comparison = summarize(recording_of(slow, lambda player: player.epoch(2.0, 0.1))).runs[-1].comparison
    assert comparison.gain < 1
    assert (comparison.finding, comparison.predicted) == (None, None)


def test_muting_does_not_count_as_following_the_advice():
    diagnoser = Diagnoser()
    diagnoser.mute("slow-line")
    comparison = diagnoser.summary(recording_of(slow, slow)).runs[-1].comparison
    assert (comparison.finding, comparison.predicted) == (None, None)


def test_a_run_is_never_compared_with_itself():
    recording = recording_of(slow, fixed, slow)
    before, after, _ = Diagnoser().compare(recording, ["slow", "slow"])
    assert (before.record, after.record) == (recording.runs[0], recording.runs[2])
    with pytest.raises(UserError, match="the one run fixed"):
        Diagnoser().compare(recording, ["fixed", "fixed"])


def test_a_brief_test_of_the_model_leaves_the_verdict_on_its_training():
    report = Diagnoser().report(recording_of(slow, evaluation))
    assert (report.run.name, report.run.verdict) == ("slow", "host-bound")
    assert report.notes[0].startswith("Since then, evaluation ran a model for 2.0 s with no optimizer's step.")


@pytest.mark.parametrize(("pictures", "shown", "severity"), [(20, "slow", "info"), (200, "gallery", "critical")])
def test_a_few_pictures_of_the_results_are_no_alarm(pictures, shown, severity):
    def gallery(player):
        player.run.line_found(
            "show", SourceLine(Location("cell 3", 4, "<module>"), "show()", "matplotlib.show", "host")
        )
        for _ in range(pictures):
            player.run.step(forwards=1)
            player.spend("forward", 0.01)
            player.spend("show", 0.2)

    recording = recording_of(slow, gallery)
    found = summarize(recording).runs[-1].findings[0]
    assert found.code == "slow-line"
    assert (Diagnoser().report(recording).run.name, found.severity) == (shown, severity)


@pytest.mark.parametrize("seconds", [2, 600])
def test_a_long_line_after_the_model_is_named(seconds):
    def clustering(player):
        evaluation(player)
        for _ in range(2):
            player.now += seconds / 2
            player.recorder.pause_sampled(player.run, "log", seconds / 2, is_own=True)

    is_long = seconds > 30
    note = Diagnoser().report(recording_of(slow, clustering)).notes[0]
    assert note.endswith("Its costliest line took 10 min: `log(loss)`") == is_long
    titles = [each.title for each in summarize(recording_of(clustering)).runs[0].findings if each.code == "slow-line"]
    assert titles == ["100% of the whole time: `log(loss)`"] * is_long


@pytest.mark.parametrize(("predicting_s", "is_checked"), [(0.1, True), (60, False)])
def test_long_predicting_after_the_last_update_is_not_said_to_be_checked(predicting_s, is_checked):
    def submission(player):
        fixed(player)
        player.now += predicting_s
        player.recorder.pause_sampled(player.run, "forward", predicting_s, is_own=True)

    assert ("evaluation found no waste" in summarize(recording_of(submission)).runs[0].headline) == is_checked


def caching(player):
    player.now += 6


def cached(player):
    caching(player)
    fixed(player)


@pytest.mark.parametrize("later", [(cached,), (caching, fixed)], ids=["in the cell", "in a cell before it"])
def test_work_that_was_moved_before_the_first_batch_is_counted(later):
    comparison = summarize(recording_of(slow, *later)).runs[-1].comparison
    assert (comparison.gain, comparison.one_time_s, comparison.gain_with_one_time) == pytest.approx((4, 6, 1))
    assert comparison.pays_after_epochs == pytest.approx(1)
