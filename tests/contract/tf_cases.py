"""What `test_tensorflow.py` runs in the process that has TensorFlow."""

import json
import os
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

import nbmonitor
from tests.contract.libraries import BATCH
from tests.contract.libraries.tensorflow import SIZE, examples, network, stepper
from tests.support.timed_loops import turns

AUTOTUNE = tf.data.AUTOTUNE


def watched_fit(train_ds, model, epochs=1, **settings):
    with nbmonitor.monitor(**settings) as monitor:
        model.fit(train_ds, verbose=0, shuffle=False, epochs=epochs)
    return monitor.summary().to_dict()


def serial_map(fixed):
    return watched_fit(examples(0.02, **{"num_parallel_calls": 4} if fixed else {}), network(0.01))


def no_prefetch(fixed):
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False

    def batches():
        for _ in range(40):
            time.sleep(0.03)
            yield np.ones((BATCH, 4), np.float32), np.zeros(BATCH, np.int64)

    signature = tf.TensorSpec((BATCH, 4)), tf.TensorSpec((BATCH,), tf.int64)
    train_ds = tf.data.Dataset.from_generator(batches, output_signature=signature).with_options(options)
    train_ds = train_ds.prefetch(AUTOTUNE) if fixed else train_ds
    with nbmonitor.monitor() as monitor:
        weight = tf.Variable(1.0)
        for x, _ in train_ds:
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(x * weight)
                time.sleep(0.035)
            tape.gradient(loss, weight)
    return monitor.summary().to_dict()


def small_files(fixed):
    photo = np.random.default_rng(0).integers(255, size=(700, 700, 3), dtype=np.uint8)
    tf.io.write_file("leaf.jpg", tf.io.encode_jpeg(photo))

    def decode(path):
        return tf.cast(tf.io.decode_jpeg(tf.io.read_file(path))[0, :4, 0], tf.float32) / 255, 0

    train_ds = tf.data.Dataset.from_tensor_slices(["leaf.jpg"] * SIZE).map(decode, num_parallel_calls=AUTOTUNE)
    train_ds = (train_ds.cache() if fixed else train_ds).batch(BATCH).prefetch(AUTOTUNE)
    if fixed:
        list(train_ds)  # fills the cache
    return watched_fit(train_ds, network(0.01 if fixed else 0.002), epochs=7)


def shares(item_s, steps_per_execution):
    """The share of an epoch spent waiting: ours, and that of tf.profiler's fetch operations in the same epoch."""
    train_ds, model = examples(item_s), network(0.025, steps_per_execution=steps_per_execution)
    with nbmonitor.monitor() as monitor:
        model.fit(train_ds.take(2 * steps_per_execution), verbose=0, shuffle=False)
        with tf.profiler.experimental.Profile("profile"):
            monitor.reset()
            model.fit(train_ds, verbose=0, shuffle=False)
    (run,) = monitor.summary().runs
    space = xplane_pb2.XSpace.FromString(next(Path("profile").rglob("*.xplane.pb")).read_bytes())
    fetches = sorted(
        (start_s := line.timestamp_ns / 1e9 + event.offset_ps / 1e12, start_s + event.duration_ps / 1e12)
        for plane in space.planes
        for line in plane.lines
        for event in line.events
        if plane.event_metadata[event.metadata_id].name.startswith("IteratorGetNext")
        and plane.event_metadata[event.metadata_id].name.endswith("::DoCompute")
    )
    return run.time_s.data / run.duration_s, sum(end - start for start, end in fetches) / run.duration_s


class Logging(keras.callbacks.Callback):
    seconds = 0.0

    def on_train_batch_end(self, batch, logs=None):
        began = time.perf_counter()
        time.sleep(0.08)
        self.seconds += time.perf_counter() - began


def slow_callback():
    """And its time by a stopwatch. The graph waits for its own batches, which samples cannot tell from its work."""
    train_ds, model, logging = examples(0.025), network(0.005, steps_per_execution=2), Logging()
    with nbmonitor.monitor() as monitor:
        model.fit(train_ds.take(4), verbose=0, shuffle=False)
        monitor.reset()
        model.fit(train_ds, verbose=0, shuffle=False, callbacks=[logging])
    return monitor.summary().runs[0], logging.seconds


def saving_at_each_step():
    saving = keras.callbacks.ModelCheckpoint("model.keras", save_freq=1)
    model = network(0.001)
    with nbmonitor.monitor() as monitor:
        ends_at = time.monotonic() + 2
        while time.monotonic() < ends_at:  # each turn has many steps
            model.fit(examples(0), verbose=0, shuffle=False, callbacks=[saving])
    return monitor.summary().runs[0]


def batches_made_by_hand():
    def next_batch():
        time.sleep(0.04)
        return np.ones((BATCH, 4), np.float32), np.zeros(BATCH, np.int64)

    model = network(0.01)
    with nbmonitor.monitor() as monitor:
        for _ in range(35):
            model.train_on_batch(*next_batch())
    return monitor.summary().runs[0]


def begun_anew_for_each_batch():
    x, y = np.ones((20_000, 4), np.float32), np.zeros(20_000, np.int64)
    train_ds, model = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x)).batch(BATCH), network(0.001)
    model.train_on_batch(x[:BATCH], y[:BATCH])
    with nbmonitor.monitor() as monitor:
        for _ in turns(2):
            batch = next(iter(train_ds))
            model.train_on_batch(*batch)
    return monitor.summary().to_dict()["runs"][0]


def asked_while_running():
    with nbmonitor.monitor(interval=60) as monitor:
        network(0.001, steps_per_execution=4).fit(examples(0), verbose=0, shuffle=False)
        return monitor.summary().to_dict()


def traced_earlier():
    train_ds, model = examples(0.01), network(0.005, steps_per_execution=4)
    model.fit(train_ds.take(8), verbose=0, shuffle=False)
    return watched_fit(train_ds, model)


def without_graph_timing():
    return watched_fit(examples(0.01), network(0.005, steps_per_execution=4), graph_timing=False)


def slow_tracing():
    step, train_ds = stepper(network(0.03)), examples(0)

    @tf.function
    def slow_to_trace(x, y):
        time.sleep(1.5)
        step(x, y)

    with nbmonitor.monitor() as monitor:
        for x, y in train_ds:
            slow_to_trace(x, y)
    return monitor.summary().to_dict()


def saved_and_used_afterwards():
    """A model's predictions: as it is, from each saved form, and the operations in the exported graph."""
    train_ds, model, x = examples(0), network(0.001, steps_per_execution=4), np.ones((2, 4), np.float32)
    with nbmonitor.monitor():
        model.fit(train_ds, verbose=0, shuffle=False)
        model.save("model.keras")
        model.export("exported", verbose=False)
    exported = tf.saved_model.load("exported")
    answers = [model(x), keras.models.load_model("model.keras")(x), exported.serve(x)]
    history = model.fit(train_ds, verbose=0, shuffle=False).history
    return [each.numpy().tolist() for each in answers], history, Path("exported/saved_model.pb").read_bytes()


def under_another_strategy(tpu):
    """The summary, and the operations of the function that was traced."""
    os.environ.update({"KAGGLE_KERNEL_RUN_TYPE": "Batch"} | ({"TPU_NAME": "local"} if tpu else {}))
    strategy = tf.distribute.experimental.CentralStorageStrategy(["CPU:0"])
    try:
        with nbmonitor.monitor() as monitor:
            with strategy.scope():
                weights = tf.Variable(tf.ones((4, 100)))
            batches = iter(strategy.experimental_distribute_dataset(examples(0.01)))
            step = tf.function(lambda batches: weights.assign_add(0 * weights + tf.reduce_sum(next(batches)[0])))
            for _ in range(39):
                step(batches)
    finally:
        for name in ("KAGGLE_KERNEL_RUN_TYPE", "TPU_NAME"):
            os.environ.pop(name, None)
    graph = step.get_concrete_function(batches).graph
    return json.dumps(monitor.summary().to_dict()), {operation.type for operation in graph.get_operations()}


def _tiny():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(30), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def called_eagerly(how):
    model, rows, x = _tiny(), np.ones((64, 4), np.float32), np.ones((1, 4), np.float32)
    model.train_on_batch(rows, rows[:, 0])
    with nbmonitor.monitor() as monitor:
        for number, _ in enumerate(turns(1.5)):
            if how == "row by row":
                model(rows[number % 64][None])
            elif how == "on its own results":
                x = np.tile(model(x), 4)
            else:
                model.train_on_batch(rows, rows[:, 0])
                if how == "after each step" or number % 10 == 0:
                    model(rows)
    return monitor.summary().runs[0]


def other_data_in_a_callback():
    others = tf.data.Dataset.range(6).batch(3)
    reading = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: list(others))
    with nbmonitor.monitor() as monitor:
        _tiny().fit(np.ones((100, 4)), np.ones(100), 64, verbose=0, callbacks=[reading])
    return {(each.made_from, each.batch_size) for each in monitor._engine.settled_recording().latest.loaders.values()}
