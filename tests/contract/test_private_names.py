"""A private name that a later release has dropped costs one signal and a note, and never reaches the training."""

import pytest

from nbmonitor.instrument import keras_predict
from nbmonitor.instrument.jax import compat as for_jax
from nbmonitor.instrument.pytorch import compat as for_torch
from nbmonitor.instrument.tensorflow import compat
from tests.support import renaming

BUILT_ON_TORCH = [
    path for path in renaming.paths_in(for_torch) if not path.startswith(("torch:", "torch.", "torch_xla."))
]


@pytest.mark.parametrize("path", renaming.paths_in(compat))
def test_tensorflow_without_a_name_of_a_module_or_a_class(path, needs, with_tensorflow):
    needs("tensorflow", "keras")
    part, notes, total = with_tensorflow("renamed.without_name", "tensorflow", path)
    assert [note.partition(" switched off")[0] for note in notes] == [part]
    assert total == 84


@pytest.mark.parametrize("function", sorted(set(renaming.functions_in(compat)) - {"variables_trained_by"}))
def test_tensorflow_without_a_name_of_an_object(function, needs, with_tensorflow):
    needs("tensorflow")
    notes, total = with_tensorflow("renamed.without_attribute", "tensorflow", function)
    assert ({"renamed" in note for note in notes}, total) == ({True}, 84)


@pytest.mark.parametrize("path", renaming.paths_in(for_jax))
def test_jax_without_a_name(path, needs, with_jax):
    needs("jax", "keras")
    part, notes, total = with_jax("renamed.without_name", "jax", path)
    assert [note.partition(" switched off")[0] for note in notes] == [part]
    assert total == 84


@pytest.mark.parametrize("function", sorted(set(renaming.functions_in(for_jax)) - {"source_of"}))
def test_jax_without_a_name_of_an_object(function, needs, with_jax):
    needs("jax")
    notes, total = with_jax("renamed.without_attribute", "jax", function)
    assert ({"renamed" in note for note in notes}, total) == ({True}, 84)


def test_keras_without_its_trainers_name(needs, with_jax):
    needs("jax", "keras")
    notes = with_jax("renamed.without_keras_predict")
    assert [note.partition(" switched off")[0] for note in notes] == [keras_predict.PART]


@pytest.mark.parametrize("path", BUILT_ON_TORCH)
def test_pytorch_library_without_a_name(path, needs, with_pytorch):
    needs(path.partition(".")[0])
    part, notes, _ = with_pytorch("renamed.without_name", "pytorch", path)
    assert [note.partition(" switched off")[0] for note in notes] == [part]


@pytest.mark.parametrize("first", ["keras", "tensorflow"])
def test_no_name_is_missed_because_its_library_is_only_half_imported(first, needs, python):
    needs("tensorflow", "keras")
    program = f"""
import nbmonitor
with nbmonitor.monitor(record=False) as monitor:
    import {first}, keras
    model = keras.Sequential([keras.layers.Dense(1)])
    for _ in range(4):
        model(keras.ops.ones((2, 3)))
print(monitor.summary().runs[0].steps, [note for note in monitor.summary().notes if "after a fault" in note])
"""
    assert python("-c", program).stdout.strip() == "4 []"
