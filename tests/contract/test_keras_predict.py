import pytest


@pytest.fixture(params=["tensorflow", "jax", "pytorch"])
def predicting(request, needs):
    needs("keras", request.param.removeprefix("py"))
    call = request.getfixturevalue(f"with_{request.param}")
    return lambda how: call("keras_cases.predicting", how)


def test_predict_in_a_loop_is_the_one_alarm_and_is_no_training(predicting):
    run, calls = predicting("one")
    (alarm,) = [finding for finding in run.findings if finding.severity != "info"]
    assert alarm.code == "repeated-predict"
    assert f"{calls - 1:,} calls" in alarm.evidence
    assert ".predict(x=" in alarm.evidence
    assert run.activities_s.training == 0


def test_so_is_a_call_on_a_few_batches(needs, with_tensorflow):
    needs("keras", "tensorflow")
    assert with_tensorflow("keras_cases.predicting", "two_batches")[0].findings[0].code == "repeated-predict"


@pytest.mark.parametrize("how", ["all", "on_batch", "new_models"])
def test_its_cures_and_new_models_are_not_blamed(predicting, how):
    assert "repeated-predict" not in [finding.code for finding in predicting(how)[0].findings]
