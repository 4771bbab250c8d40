"""Runs in the process of JAX's tests."""

import gc
import io
import itertools
import time
import weakref
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax

import nbmonitor
from nbmonitor.instrument.jax.launches import Launches
from nbmonitor.instrument.jax.loop import JaxLoop
from nbmonitor.line_profiler.stack_sample import CodePosition, DeviceWork, Role, StackSample
from nbmonitor.recording.records import Model
from nbmonitor.recording.tally import HIDDEN
from tests.contract.libraries.jax import (
    BATCH,
    X,
    Y,
    batch_at,
    gradients_of,
    keras_model,
    loss_and_gradients,
    new_state,
    step,
)
from tests.support.player import Player
from tests.support.timed_loops import turns


def _warm_state(step_s):
    return jax.block_until_ready(step(new_state(step_s), X[:BATCH], Y[:BATCH]))[0]


def _summary(monitor):
    summary = monitor.summary()
    assert not [note for note in summary.notes if "fault" in note]
    return summary.runs[-1]


def _spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def in_turns(wait):
    """Each step is read before the next batch is made, so a stopwatch knows the idle time."""
    state, wait, clock = _warm_state(0.012), {"sleep": time.sleep, "spin": _spin}[wait], time.perf_counter
    data_s = other_s = 0.0

    def made(number):
        wait(0.02)
        return batch_at(number % 40, 0)

    with nbmonitor.monitor(record=False) as monitor:
        began = clock()
        for number in range(110):
            before = clock()
            x, y = made(number)
            data_s += clock() - before
            state, loss = step(state, x, y)
            float(loss)
            before = clock()
            time.sleep(0.01)
            other_s += clock() - before
        whole_s = clock() - began
    return _summary(monitor), data_s / whole_s, other_s / whole_s


def behind_the_queue(source):
    """Loading takes half as long as a step, and the loss is read only after the next batch has been made."""
    state, loss = _warm_state(0.05), jnp.zeros(())
    batches = (batch_at(number, 0.02 / BATCH) for number in range(40))
    with nbmonitor.monitor(record=False) as monitor:
        for x, y in nbmonitor.watch(batches) if source == "watched" else batches:
            float(loss)
            state, loss = step(state, x, y)
        float(loss)
    return _summary(monitor)


def compiled_ahead_of_time():
    state = _warm_state(0.005)
    compiled = step.lower(state, *batch_at(0, 0)).compile()
    state, _ = compiled(state, *batch_at(0, 0))  # its first call is not told to any hook
    with nbmonitor.monitor(record=False) as monitor:
        for number in range(40):
            x, y = batch_at(number, 0.02)
            state, _ = compiled(state, x, y)
    return _summary(monitor)


def _turn_with_no_jit(state, x, y):
    return state.apply_gradients(grads=loss_and_gradients(state, x, y)[1])


def _turn_with_the_update_outside(state, x, y):
    """With clipping. Plain SGD has so few operations that the queued gradients hide nearly half of them."""
    gradients = gradients_of(state, x, y)[1]
    return state.apply_gradients(grads=optax.clip_by_global_norm(1.0).update(gradients, None)[0])


def _turn_with_a_metric_outside(state, x, y):
    state, _ = step(state, x, y)
    scores = state.apply_fn(state.params, x)
    scores.block_until_ready()
    return state


def _turn_with_rows_picked_outside(state, x, y):
    x, y, picked = jax.device_put((x, y, np.arange(BATCH)))
    return step(state, x[picked][picked][picked], y[picked][picked])[0]


def _turn_with_noise_in_its_batch(state, x, y):
    for number in range(12):
        x = jnp.clip(x + jax.random.normal(jax.random.key(number), x.shape), 0, 1)
    return step(state, x, y)[0]


def partly_jitted(name):
    turn, count = globals()[f"_turn_with_{name}"], 0
    state = turn(turn(_warm_state(0.0001), *batch_at(0, 0)), *batch_at(0, 0))
    with nbmonitor.monitor(record=False) as monitor:
        for _ in turns(2):
            state, count = turn(state, *batch_at(0, 0)), count + 1
    return _summary(monitor), count


def kinds_of_indexing_on_the_steps_line():
    state = _turn_with_rows_picked_outside(_warm_state(0.0001), *batch_at(0, 0))
    with nbmonitor.monitor(record=False) as monitor:
        for _ in range(300):
            state = _turn_with_rows_picked_outside(state, *batch_at(0, 0))
    (run,) = monitor._engine.recording().runs
    samples = [(run.sites[key], seconds) for key, seconds in run.total.loop.items() if key in run.sites]
    return {line.kind: seconds for line, seconds in samples if line.call == "jax.ArrayImpl.__getitem__"}


def large_operations_with_no_jit():
    weights, gradient_of = jnp.ones((1000, 1000)), jax.grad(lambda weights: jnp.tanh(weights @ weights).mean())
    (weights - gradient_of(weights)).block_until_ready()
    with nbmonitor.monitor(record=False) as monitor:
        for _ in turns(3):
            weights = weights - gradient_of(weights)
            weights.block_until_ready()
    return _summary(monitor)


def inference_after_a_trial_gradient():
    state, predict = _warm_state(0.001), jax.jit(lambda state, x: state.apply_fn(state.params, x))
    with nbmonitor.monitor(record=False) as monitor:
        loss_and_gradients(state, *batch_at(0, 0))
        for _ in range(30):
            predict(state, X[:BATCH])
    return _summary(monitor)


def always_in_the_loader():
    """Loading takes longer than the step, and no result is read. So the host hardly ever stands at another line."""
    state = _warm_state(0.05)
    with nbmonitor.monitor(record=False) as monitor:
        for x, y in nbmonitor.watch(batch_at(number, 0.09 / BATCH) for number in range(20)):
            state, _ = step(state, x, y)
    return _summary(monitor)


def with_pmap():
    state = jax.tree.map(lambda each: jnp.asarray(each)[None], _warm_state(0.005))
    train, evaluate = jax.pmap(step.__wrapped__), jax.pmap(lambda *arguments: loss_and_gradients(*arguments)[0])
    with nbmonitor.monitor(record=False) as monitor:
        for number in range(40):
            x, y = batch_at(number, 0.02)
            state, _ = train(state, x[None], y[None])
            evaluate(state, x[None], y[None])
    return _summary(monitor)


def with_a_second_function(purpose):
    """And the share of the time that a stopwatch gives to that function."""
    state, other_s = _warm_state(0.004), 0.0
    scores_of = jax.jit(lambda state, x: state.apply_fn(state.params, x))

    def best_classes(state):
        time.sleep(0.006)  # the host's part of it
        return np.asarray([scores_of(state, X[:BATCH]) for _ in range(8)])[0].argmax(1).astype(np.int32)

    best_classes(state)
    with nbmonitor.monitor(record=False) as monitor:
        began = time.perf_counter()
        while (before := time.perf_counter()) < began + 3:
            if purpose == "teaching":
                test_labels = best_classes(state)
            else:
                print("accuracy", (best_classes(state) == Y[:BATCH]).mean(), file=io.StringIO())
            other_s += time.perf_counter() - before
            state, loss = step(state, X[:BATCH], test_labels if purpose == "teaching" else Y[:BATCH])
            float(loss)
    return _summary(monitor), other_s / (before - began)


def evaluating_outside_jit():
    """And the share of the time that a stopwatch gives to that."""
    state, weights, other_s = _warm_state(0.004), jnp.ones((900, 900)), 0.0
    float(jnp.tanh(weights @ weights @ weights).mean())
    with nbmonitor.monitor(record=False) as monitor:
        began = time.perf_counter()
        while (before := time.perf_counter()) < began + 2:
            print("accuracy", float(jnp.tanh(weights @ weights @ weights).mean()), file=io.StringIO())
            other_s += time.perf_counter() - before
            state, loss = step(state, X[:BATCH], Y[:BATCH])
            float(loss)
    return _summary(monitor), other_s / (before - began)


def is_late_read_hidden(device, was_blocked):
    """For a sample that finds the loss ready while the thread is still reading it."""
    run = Player().run
    run.models_placed((Model("The model", {device: 10}, library="jax"),))
    position = CodePosition("cell", 1, "<module>", "jax.ArrayImpl.__float__", False)
    sample = StackSample(position, Role.USER, device_work=DeviceWork.NONE, was_blocked=was_blocked)
    steps = SimpleNamespace(calling_instructions=set(), launches=Launches(), purposes=None)
    return JaxLoop(steps).key(run, sample, 0.01) == HIDDEN


def size_of_a_step(is_scanned):
    """Of a function that is given each batch, or of one that holds all of them."""
    state = _warm_state(0.001)
    epoch = jax.jit(lambda state: jax.lax.scan(lambda s, _: step(s, X[:BATCH], Y[:BATCH]), state, length=4))
    with nbmonitor.monitor(record=False) as monitor:
        for number in range(4):
            state, _ = epoch(state) if is_scanned else step(state, *batch_at(number, 0))
    return monitor._engine.settled_recording().latest.work.input_values


def inference(rows, is_chained):
    weights, layer = jnp.eye(4), jax.jit(lambda weights, x: jnp.tanh(x @ weights))
    result, calls = np.asarray(layer(weights, X[:rows])), 0
    with nbmonitor.monitor(record=False) as monitor:
        ends_at = time.monotonic() + 1.2
        for at in itertools.cycle(range(0, 8 * rows, rows)):
            if is_chained:
                result = np.asarray(layer(weights, result))
            else:
                np.asarray(layer(weights, X[at : at + rows]))
            calls += 1
            if time.monotonic() > ends_at:
                break
    return _summary(monitor), monitor._engine.settled_recording().latest.total.calls.examples / calls


def keras_folds():
    with nbmonitor.monitor(record=False) as monitor:
        for _ in range(5):
            keras_model(0.001).fit(X[: 2 * BATCH + 1], Y[: 2 * BATCH + 1], BATCH, verbose=0)
    return _summary(monitor)


def keras_predicting_for_its_steps():
    model = keras_model(0.005)
    with nbmonitor.monitor(record=False) as monitor:
        for _ in range(15):
            model.train_on_batch(X[:BATCH], model.predict_on_batch(X).argmax(1)[:BATCH])
    return _summary(monitor)


def keras_validating_by_a_stopwatch():
    import keras

    def note_time(logs):
        jax.block_until_ready([each.value for each in stopwatch.model.trainable_variables])
        moments.append(time.perf_counter())

    moments, stopwatch = [], keras.callbacks.Callback()
    stopwatch.on_test_begin = stopwatch.on_test_end = note_time
    run = keras_validating(2, 100, 8, [stopwatch])
    return run, (sum(moments[1::2]) - sum(moments[::2])) / run.duration_s


def keras_validating(steps, batches, epochs, callbacks=None):
    rows, held_out = np.arange(steps * BATCH) % len(X), np.arange(batches * BATCH) % len(X)
    model, data = keras_model(0.01), {"x": X[rows], "y": Y[rows], "validation_data": (X[held_out], Y[held_out])}
    model.fit(**data, batch_size=BATCH, verbose=0)
    with nbmonitor.monitor(record=False) as monitor:
        model.fit(**data, batch_size=BATCH, verbose=0, epochs=epochs, callbacks=callbacks)
    return _summary(monitor)


def far_ahead():
    state = _warm_state(0.08)
    with nbmonitor.monitor(record=False) as monitor:
        began = time.perf_counter()
        for number in range(25):
            state, loss = step(state, *batch_at(number, 0))
        loss.block_until_ready()
        whole_s = time.perf_counter() - began
    return _summary(monitor), whole_s


def input_values(trains, on_device):
    state, predict = _warm_state(0.001), jax.jit(lambda state, x, _: state.apply_fn(state.params, x))
    with nbmonitor.monitor(record=False) as monitor:
        for number in range(6):
            batch = jax.device_put(batch_at(number, 0)) if on_device else batch_at(number, 0)
            if trains:
                state, _ = step(state, *batch)
            else:
                predict(state, *batch)
    return monitor._engine.settled_recording().latest.work.input_values, sum(each.size for each in batch)


def from_grain():
    import grain

    def load(index):
        time.sleep(0.01)
        return X[index], Y[index]

    state, options = _warm_state(0.004), grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)
    dataset = grain.MapDataset.range(len(X)).map(load).batch(BATCH).to_iter_dataset(options)
    with nbmonitor.monitor(record=False) as monitor:
        for x, y in dataset:
            state, _ = step(state, x, y)
    return _summary(monitor)


def compiled(how):
    def shrink(weights, x, rate=1):
        for _ in range(40):  # so that even a fast machine compiles for well over half a second
            weights = jnp.tanh(weights - x.mean() / rate)
        return weights

    weights, jitted = jnp.ones((64, 64)), jax.jit(shrink, static_argnums=2)
    with nbmonitor.monitor(record=False) as monitor:
        for number in range(1, 21):
            x = np.ones(number if how == "shapes" else min(number, 2), np.float32)
            function = jax.jit(lambda *arguments: shrink(*arguments)) if how == "anew" else jitted
            weights = function(weights, x, number if how == "values" else 1)
    return _summary(monitor)


def operations_on_a_list(grows):
    state, losses = _warm_state(0.001), []
    with nbmonitor.monitor(record=False) as monitor:
        for number in range(25):
            state, loss = step(state, *batch_at(number, 0))
            losses.append(loss)
            for count in (len(losses),) if grows else range(30, 38):
                jnp.tanh(jnp.array(losses[-1:] * count)).std()
    return _summary(monitor)


def gradients_with_the_update_by_hand():
    weights, gradient_of = jnp.ones((8, 8)), jax.jit(jax.grad(lambda weights, x: (x @ weights).sum()))
    with nbmonitor.monitor(record=False) as monitor:
        for name in ("compiling", "again"):
            monitor._engine.begin_run(name)
            for _ in range(20):
                weights -= gradient_of(weights, np.ones((1, 8), np.float32))
    return [(run.steps, run.activities_s.evaluating) for run in monitor.summary().runs]


def compiled_under_pmap():
    def total(x):
        for _ in range(12):
            x = jnp.tanh(x - x.mean())
        return x.sum()

    mapped = jax.pmap(total)
    with nbmonitor.monitor(record=False) as monitor:
        for number in range(1, 21):
            mapped(np.ones((1, number), np.float32))
    return _summary(monitor)


def what_a_program_could_notice(is_watched):
    """The compilations, whether a donated buffer is reused, and whether dropped results are freed."""
    events = []
    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listener := lambda event, *_, **__: events.append(event))
    halve, weights = jax.jit(lambda weights: weights / 2, donate_argnums=0), jnp.ones((512, 512)).block_until_ready()
    address, monitor = weights.unsafe_buffer_pointer(), nbmonitor.monitor(record=False)
    gc.disable()
    if is_watched:
        monitor.start()
    freed = []
    for _ in range(5):
        weights = halve(weights).block_until_ready()
        freed.append(weakref.ref(weights + 1)() is None)
    is_reused, last = weights.unsafe_buffer_pointer() == address, weakref.ref(weights)
    del weights
    freed.append(last() is None)
    gc.enable()
    if is_watched:
        monitor.stop()
    jax._src.monitoring._event_duration_secs_listeners.remove(listener)  # an old JAX has no function for it
    return events, is_reused, freed


def with_debug_nans():
    """Whether a NaN raises at each point, and the steps that were counted meanwhile."""
    log, raised = jax.jit(lambda x: jnp.log(x + 1)), []

    def trial():
        log(log(log(jnp.ones(3))))
        try:
            log(-2 * jnp.ones(3))
        except FloatingPointError:
            raised.append(True)
        else:
            raised.append(False)

    jax.config.update("jax_debug_nans", True)
    with nbmonitor.monitor(record=False):
        trial()
    trial()
    with nbmonitor.monitor(record=False) as monitor:
        jax.config.update("jax_debug_nans", False)
        trial()
        jax.config.update("jax_debug_nans", True)
        trial()
        jax.config.update("jax_debug_nans", False)
        with jax.debug_nans(True):
            trial()
        trial()
        halve, weights = jax.jit(lambda weights: weights / 2), jnp.ones(100)
        for _ in range(50):
            weights = halve(weights)
    return raised, _summary(monitor).steps


def flattenings():
    """The steps that were counted, and how often the state's own code took it apart without and with a monitor."""
    calls = []

    @jax.tree_util.register_pytree_node_class
    class State:
        def __init__(self, weights):
            self.weights = weights

        def tree_flatten(self):
            calls.append(1)
            return (self.weights,), None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    update = jax.jit(lambda state: State(state.weights * 0.5))

    def count():
        state, before = State(jnp.ones(4)), len(calls)
        for _ in range(50):
            state = update(state)
        return len(calls) - before

    count()
    bare = count()
    with nbmonitor.monitor(record=False) as monitor:
        watched = count()
    return _summary(monitor).steps, bare, watched


def beside_fixed_weights(name):
    def decode(layers, state):
        return sum(jnp.tanh(layer @ state) for layer in layers)

    def adapt(layers, state):
        return jnp.subtract(state, jax.grad(lambda own: decode(layers, own).sum())(state))

    layers, state, turn = [jnp.eye(4) * n for n in range(6)], jnp.ones(4), jax.jit(locals()[name])
    with nbmonitor.monitor(record=False) as monitor:
        for _ in range(20):
            state = turn(layers, state)
    return _summary(monitor)
