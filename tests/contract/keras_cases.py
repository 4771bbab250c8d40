"""Runs in the process of each of Keras's back ends."""

import time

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


class SlowBatches(keras.utils.PyDataset):
    def __len__(self):
        return 14

    def __getitem__(self, index):
        time.sleep(0.15)
        return ROWS[:8], ROWS[:8, :1]


def _compiled():
    model = _model()
    model.compile("sgd", "mse")
    return model


def fitted_on_arrays():
    with nbmonitor.monitor(record=False) as monitor:
        _compiled().fit(ROWS[:100], ROWS[:100, :1], batch_size=64, epochs=6, verbose=0)
    (loader,) = monitor._engine.settled_recording().latest.loaders.values()
    return loader, monitor.summary().runs[0].loaders[0]


def fitted_without_and_with_workers():
    """Both runs, and the loader of the second."""
    model, data, runs = _compiled(), SlowBatches(), []
    model.fit(ROWS[:8], ROWS[:8, :1], verbose=0)
    for _ in range(2):
        with nbmonitor.monitor(record=False) as monitor:
            model.fit(data, verbose=0)
        runs += monitor.summary().runs
        data.workers = 4  # as the advice has it
    return *runs, monitor._engine.settled_recording().latest.loaders["the training data"]
