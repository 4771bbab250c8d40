"""What Keras does by itself on each back end: the set-up of `predict`, and the loaders that it makes."""

import pytest


@pytest.fixture(params=["tensorflow", "jax", "pytorch"])
def case(request, needs):
    needs("keras", request.param.removeprefix("py"))
    call = request.getfixturevalue(f"with_{request.param}")
    return lambda name, *arguments: call(f"keras_cases.{name}", *arguments)


def test_predict_in_a_loop_is_the_one_alarm_and_is_no_training(case):
    run, calls = case("predicting", "one")
    (alarm,) = [finding for finding in run.findings if finding.severity != "info"]
    assert alarm.code == "repeated-predict"
    assert f"{calls - 1:,} calls" in alarm.evidence
    assert ".predict(x=" in alarm.evidence
    assert run.activities_s.training == 0


def test_so_is_a_call_on_a_few_batches(needs, with_tensorflow):
    needs("keras", "tensorflow")
    assert with_tensorflow("keras_cases.predicting", "two_batches")[0].findings[0].code == "repeated-predict"


@pytest.mark.parametrize("how", ["all", "on_batch", "new_models"])
def test_its_cures_and_new_models_are_not_blamed(case, how):
    assert "repeated-predict" not in [finding.code for finding in case("predicting", how)[0].findings]


def test_the_examples_of_arrays_are_counted_with_the_short_last_batch(case):
    loader, counts = case("fitted_on_arrays")
    assert (loader.made_from, loader.kind == "DataLoader") == ("arrays", False)
    assert counts.samples / counts.batches == pytest.approx(50, abs=3)  # Keras may also peek at a full one


def test_a_pydataset_is_told_to_get_workers_of_its_own_until_it_has_them(case):
    before, after, loader = case("fitted_without_and_with_workers")
    advice_before, advice_after = (" ".join(each.fix for each in run.findings) for run in (before, after))
    assert "`data.workers = 4`" in advice_before
    assert "DataLoader" not in advice_before
    assert not [each for each in ("data.workers", "prefetch", ".cache()", "DataLoader") if each in advice_after]
    assert (loader.workers, loader.prefetches is False) == (4, False)
