"""What every stack owes: the right verdict when starved and when fed, its loader's name, and unchanged training."""

import pytest

PYTORCH = {
    "data_parallel": "torch",
    "mixed_precision_with_accumulation": "torch",
    "two_models_on_each_batch": "torch",
    "watched_generator": "torch",
    "lightning": "lightning",
    "transformers": "transformers",
    "accelerate": "accelerate",
    "torchdata": "torchdata",
    "datasets": "datasets",
    "webdataset": "webdataset",
    "keras_on_torch": "keras",
    "fastai": "fastai",  # last, since it patches torch
}
TENSORFLOW = [
    "fit",
    "fit_several_steps_at_once",
    "fit_with_xla",
    "fit_eagerly",
    "fit_mirrored",
    "evaluate",
    "predict",
    "loop_with_a_traced_step",
    "loop_that_fetches_in_the_graph",
    "whole_epoch_in_the_graph",
    "loop_without_keras",
]
JAX = [
    "flax_with_a_dataloader",
    "flax_with_tf_data",
    "two_functions_with_a_watched_generator",
    "fit_a_pydataset",
    "fit_several_steps_at_once",
    "predict_from_a_generator",
]


def check(contract, bare_weights, starved, fed):
    assert starved[0] == bare_weights
    for (_, summary), verdict in ((starved, "waiting-for-data"), (fed, "compute-bound")):
        (run,) = summary.runs
        assert not [note for note in summary.notes if "fault" in note]
        assert run.verdict == verdict, run
        assert (run.steps, run.loaders[0].name) == (contract.steps, contract.loader)
        assert (run.loaders[0].batches, run.loaders[0].samples) == (contract.batches, contract.batch * contract.batches)
        assert sum(filter(None, vars(run.time_s).values())) == pytest.approx(run.duration_s)
    assert contract.loader in starved[1].runs[0].headline
    assert contract.fix in " ".join(finding.fix for finding in starved[1].runs[0].findings)
    assert {finding.severity for finding in fed[1].runs[0].findings} <= {"info"}


def check_with_lines(contract, bare_weights, starved, fed):
    check(contract, bare_weights, starved, fed)
    assert any("time.sleep(" in finding.title for finding in starved[1].runs[0].findings), starved[1].runs[0].lines


@pytest.mark.parametrize(("name", "library"), PYTORCH.items(), ids=PYTORCH)
def test_pytorch(name, library, needs, with_pytorch):
    needs(library)
    check_with_lines(*with_pytorch("trial.run", "pytorch", name))


@pytest.mark.parametrize("name", TENSORFLOW)
@pytest.mark.alone
def test_tensorflow(name, needs, with_tensorflow):
    needs("tensorflow", "keras")
    contract, bare_weights, starved, fed = with_tensorflow("trial.run", "tensorflow", name)
    check(contract, bare_weights, starved, fed)
    assert ("not-jitted" in [finding.code for finding in fed[1].runs[0].findings]) == (name == "fit_eagerly")


@pytest.mark.parametrize("name", JAX)
@pytest.mark.alone
def test_jax(name, needs, with_jax):
    needs("jax", "flax", "optax", "keras", "tensorflow")
    (check if name == "flax_with_tf_data" else check_with_lines)(*with_jax("trial.run", "jax", name))
