"""Runs in the process of TensorFlow's or of the other libraries' tests."""

import importlib

import nbmonitor
from nbmonitor.instrument import keras_predict
from tests.support import renaming


def without_name(library, path):
    importlib.import_module(path.partition(":")[0])
    monitor, part = renaming.started_without(importlib.import_module(f"nbmonitor.instrument.{library}.compat"), path)
    with monitor:
        result = {"tensorflow": _tensorflow, "jax": _jax, "pytorch": lambda: None}[library]()
    return part, renaming.faults_in(monitor), result


def without_keras_predict():
    monitor, _ = renaming.started_without(keras_predict, keras_predict.PREDICT.path)
    monitor.stop()
    return renaming.faults_in(monitor)


def without_attribute(library, function):
    importlib.import_module(library)
    compat = importlib.import_module(f"nbmonitor.instrument.{library}.compat")
    with renaming.failing(compat, function), nbmonitor.monitor(record=False) as monitor:
        result = {"tensorflow": _tensorflow, "jax": _jax}[library]()
    return renaming.faults_in(monitor), result


def _jax():
    import jax

    total, add = jax.numpy.zeros(()), jax.jit(lambda total, n: total + 3 * n)
    for n in range(8):
        total = add(total, n)
    return float(total)


def _tensorflow():
    """Fetches eagerly, from an iterator in a graph, and in a graph's own loop."""
    from tests.contract.libraries.tensorflow import tf  # which sets up the devices before their first use

    total, dataset = tf.Variable(tf.zeros(200)), tf.data.Dataset.range(8).map(lambda n: tf.cast(n, tf.float32)).batch(2)

    def add(batch):
        total.assign_add(tf.fill([200], tf.reduce_sum(batch)))

    @tf.function
    def epoch(batches):
        for batch in batches:
            add(batch)

    for batch in dataset:
        add(batch)
    epoch(iter(dataset))
    epoch(dataset)
    return float(total[0])
