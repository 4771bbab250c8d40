"""Runs in the process of each of Keras's back ends."""

import keras
import numpy as np

import nbmonitor
from tests.support.timed_loops import turns

if keras.backend.backend() == "tensorflow":
    import tests.contract.libraries.tensorflow  # noqa: F401 - it sets up the devices before their first use

ROWS = np.random.default_rng(0).random((4096, 4), np.float32)


def _model():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.BatchNormalization()])


def predicting(how):
    """The run, and how many calls it had."""
    model, calls = _model(), 0
    model.predict(ROWS[:1], verbose=0)
    with nbmonitor.monitor(record=False) as monitor:
        for _ in turns(3):
            calls += 1
            if how == "on_batch":
                model.predict_on_batch(ROWS[:1])
            else:
                rows = {"all": ROWS, "two_batches": ROWS[:64]}.get(how, ROWS[:1])
                (_model() if how == "new_models" else model).predict(x=rows, verbose=0)
    summary = monitor.summary()
    assert not [note for note in summary.notes if "fault" in note]
    return summary.runs[0], calls
