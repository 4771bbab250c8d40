"""A training whose evaluation has a loader of its own, or comes after its last step."""

from dataclasses import replace

import pytest

from nbmonitor.diagnosis.summary import summarize
from nbmonitor.recording.records import KERAS_PREDICTS_ON, Loader
from nbmonitor.recording.tally import LoaderTally
from tests.support.recordings import judged, recording, run
from tests.support.results import codes, finding

TRAINING = Loader("train_loader", "Images", batch_size=32, batch_bytes=3200)


def evaluating(seconds=60.0, batch_size=1, example_bytes=100, trainer=None, training=TRAINING):
    """A run of 100 s that mostly launches kernels. Its evaluation has many more batches than its training."""
    counts = {"step_s": 100 - seconds, "trained_on": 1000}
    made = run(util=20, loader=training, counts=counts, tally={"loop": {"forward": 100.0}})
    made.loaders["test"] = Loader("test", "Images", 0, batch_size=batch_size, trainer=trainer)
    made.loaders["test"] = replace(made.loaders["test"], batch_bytes=example_bytes * batch_size)
    made.total.loaders["test"] = LoaderTally(5000, 5000 * batch_size, 1, step_s=seconds, forward_s=seconds)
    return made


@pytest.mark.parametrize(
    ("trainer", "advice"),
    [(None, "DataLoader(..., batch_size=32)"), ("transformers", "per_device_eval_batch_size=32")],
)
def test_single_examples_after_a_training_are_told_the_batch_size_that_fits(trainer, advice):
    (found,) = judged(evaluating(trainer=trainer))["findings"]
    assert (found["code"], found["loader"], advice in found["fix"]) == ("one-at-a-time", "test", True)
    assert "for 12 ms each" in found["evidence"]
    assert "only 1.25 ms to train on" in found["evidence"]
    assert 1 < found["speedup"]["low"] < found["speedup"]["expected"] < found["speedup"]["high"] <= 2.5


@pytest.mark.parametrize(
    "made",
    [evaluating(example_bytes=1000), evaluating(seconds=20), evaluating(training=replace(TRAINING, batch_size=1))],
    ids=["larger examples", "no slower than training", "trained on single ones too"],
)
def test_single_examples_may_have_a_reason(made):
    assert "one-at-a-time" not in codes(judged(made)["findings"])


@pytest.mark.parametrize(("seconds", "loader", "batch_size"), [(60, "test", 16), (20, None, 128)])
def test_larger_batches_are_advised_where_the_launches_are(seconds, loader, batch_size):
    found = finding(judged(evaluating(seconds, batch_size=4)), "small-steps")
    assert (found["loader"], found["settings"]) == (loader, {"batch_size": batch_size})
    assert found["speedup"]["expected"] < 100 / (100 - 0.8 * max(seconds, 100 - seconds))


@pytest.mark.parametrize(("batch_size", "followed"), [(128, "small-steps"), (32, None)])
def test_advice_on_the_batch_size_counts_as_followed_only_if_that_grew(batch_size, followed):
    before = evaluating(20, batch_size=4)
    after = evaluating(20, batch_size=4, training=replace(TRAINING, batch_size=batch_size))
    summary = summarize(recording(before, replace(after, id=2, name="cell 8", start_s=200.0)))
    assert summary.runs[-1].comparison.finding == followed


@pytest.mark.parametrize(("closing_s", "is_told"), [(300.0, True), (50.0, False)])
def test_the_headline_tells_when_most_of_the_cell_came_after_the_steps(closing_s, is_told):
    headline = judged(run(util=99, closing_s=closing_s))["headline"]
    assert ("The code after the last step took 5 min, which is 75% of the whole time" in headline) is is_told


@pytest.mark.parametrize(("name", "is_named"), [("the validation data", True), (KERAS_PREDICTS_ON, False)])
def test_the_setting_of_keras_is_named_only_for_its_own_validation(name, is_named):
    made = run(util=95, loader=replace(TRAINING, trainer="keras"), counts={"step_s": 40, "trained_on": 1000})
    made.loaders[name] = Loader(name, "Images", batch_size=32, trainer="keras")
    made.total.loaders[name] = LoaderTally(5000, 160_000, 10, step_s=60, forward_s=60)
    assert ("`validation_freq`" in finding(judged(made), "frequent-evaluation")["fix"]) is is_named
