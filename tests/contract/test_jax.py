"""JAX, on its CPU back end, which really runs behind the host."""

import pytest

from tests.contract import apart
from tests.support.kernel import LOAD, execute, verdicts


@pytest.fixture
def case(needs, with_jax):
    needs("jax", "flax", "optax")
    return lambda name, *arguments: with_jax(f"jax_cases.{name}", *arguments)


@pytest.mark.alone
@pytest.mark.parametrize("wait", ["sleep", "spin"])
def test_the_shares_are_a_stopwatchs_and_reading_the_loss_is_not_blamed(case, wait):
    run, data, other = case("in_turns", wait)
    assert (run.verdict, run.steps) == ("waiting-for-data", 110)
    assert run.time_s.data / run.duration_s == pytest.approx(data, abs=0.05)
    assert run.time_s.host / run.duration_s == pytest.approx(other, abs=0.05)
    assert not [finding for finding in run.findings if "float(loss)" in finding.title]


@pytest.mark.alone
@pytest.mark.parametrize("source", ["plain", "watched"])
def test_loading_that_hides_behind_queued_work_is_healthy(case, source):
    run = case("behind_the_queue", source)
    assert run.verdict == "compute-bound"
    assert {finding.severity for finding in run.findings} <= {"info"}


@pytest.mark.alone
def test_the_run_lasts_until_the_queue_is_worked_off(case):
    run, whole_s = case("far_ahead")
    assert (run.verdict, run.steps) == ("compute-bound", 25)
    assert run.duration_s > 0.8 * whole_s


@pytest.mark.alone
@pytest.mark.parametrize(
    ("turn", "line"),
    [
        ("no_jit", "jax.value_and_grad(loss)"),
        ("the_update_outside", "state.apply_gradients"),
        ("a_metric_outside", "scores = state.apply_fn"),
        ("rows_picked_outside", "x[picked]"),
    ],
)
def test_work_outside_jit_is_named_by_the_call_that_lacks_it(case, turn, line):
    run, turns = case("partly_jitted", turn)
    assert (run.verdict, run.steps, run.findings[0].code) == ("host-bound", turns, "not-jitted")
    assert line in run.findings[0].evidence
    assert run.time_s.warmup < run.duration_s / 20


@pytest.mark.alone
def test_indexing_on_the_steps_line_is_outside_jit_from_the_first_steps_on(case):
    seconds = case("kinds_of_indexing_on_the_steps_line")
    assert seconds.get("host", 0) < 0.1 * seconds["unjitted"]


@pytest.mark.alone
def test_single_operations_that_make_the_batch_are_loading(case):
    run, _ = case("partly_jitted", "noise_in_its_batch")
    assert (run.verdict, run.findings[0].code) == ("waiting-for-data", "slow-line")
    assert "not-jitted" not in [finding.code for finding in run.findings]


@pytest.mark.alone
def test_single_operations_that_keep_the_device_busy_are_healthy(case):
    run = case("large_operations_with_no_jit")
    assert run.verdict == "compute-bound"
    assert {finding.severity for finding in run.findings} <= {"info"}


@pytest.mark.alone
def test_a_host_that_never_leaves_its_loader_still_has_its_compute_measured(case):
    run = case("always_in_the_loader")
    assert run.time_s.compute > run.duration_s / 10
    assert run.time_s.unmeasured < run.duration_s / 20


@pytest.mark.alone
def test_frequent_evaluation_in_a_loop_of_ones_own(case):
    run, share = case("with_a_second_function", "scoring")
    assert (run.findings[0].code, '"accuracy"' in run.findings[0].evidence) == ("frequent-evaluation", True)
    assert run.activities_s.evaluating / run.duration_s == pytest.approx(share, abs=0.1)


@pytest.mark.alone
def test_an_evaluation_outside_jit_is_seen_too(case):
    run, share = case("evaluating_outside_jit")
    assert run.activities_s.evaluating / run.duration_s == pytest.approx(share, abs=0.15)


@pytest.mark.parametrize(
    ("device", "was_blocked", "is_compute"), [("cpu", True, True), ("cpu", False, False), ("cuda:0", True, False)]
)
def test_a_read_that_blocks_on_the_cpu_has_waited_for_the_model(case, device, was_blocked, is_compute):
    assert case("is_late_read_hidden", device, was_blocked) is is_compute


def test_a_scanned_epoch_is_not_taken_for_a_step_of_the_same_size(case):
    assert 0 < 2 * case("size_of_a_step", True) < case("size_of_a_step", False)


def test_a_teacher_is_no_evaluation_whatever_it_is_called(case):
    assert case("with_a_second_function", "teaching")[0].activities_s.evaluating == 0


@pytest.mark.parametrize(("rows", "is_chained", "is_waste"), [(1, False, True), (1, True, False), (2, False, False)])
def test_examples_one_at_a_time(case, rows, is_chained, is_waste):
    run, examples_in_a_call = case("inference", rows, is_chained)
    assert examples_in_a_call == rows
    assert ("one-at-a-time" in [finding.code for finding in run.findings]) is is_waste


def test_keras_compiling_for_each_fold_and_its_last_batch_is_warm_up(case, needs):
    needs("keras")
    assert "recompiling" not in [finding.code for finding in case("keras_folds").findings]


@pytest.mark.alone
@pytest.mark.long
def test_keras_validating_often(case, needs):
    needs("keras")
    run, share = case("keras_validating_by_a_stopwatch")
    assert (run.findings[0].code, "`validation_freq`" in run.findings[0].fix) == ("frequent-evaluation", True)
    assert run.activities_s.evaluating / run.duration_s == pytest.approx(share, abs=0.1)


@pytest.mark.alone
def test_training_that_is_still_queued_as_keras_validates_is_no_evaluation(case, needs):
    needs("keras")
    run = case("keras_validating", 30, 2, 8)
    assert run.activities_s.evaluating < 0.15 * run.duration_s
    assert {finding.severity for finding in run.findings} <= {"info"}


def test_predictions_that_a_keras_step_needs_are_no_evaluation(case, needs):
    needs("keras")
    run = case("keras_predicting_for_its_steps")
    assert (run.steps, run.activities_s.evaluating) == (15, 0)


def test_one_gradient_outside_jit_is_no_training(case):
    assert case("inference_after_a_trial_gradient").steps == 30


def test_the_state_is_not_taken_apart_at_each_step(case):
    steps, bare, watched = case("flattenings")
    assert steps == 50
    assert bare <= watched < bare + 10


@pytest.mark.parametrize(("trains", "on_device"), [(True, False), (True, True), (False, True)])
def test_the_size_of_a_batch_leaves_out_the_weights(case, trains, on_device):
    seen, given = case("input_values", trains, on_device)
    assert seen == given


def test_a_step_that_was_compiled_ahead_of_time(case):
    run = case("compiled_ahead_of_time")
    assert (run.verdict, run.steps) == ("waiting-for-data", 40)
    assert "time.sleep(BATCH * item_s)" in run.findings[0].title


def test_a_step_under_pmap(case):
    run = case("with_pmap")
    assert run.verdict == "waiting-for-data"
    assert run.steps in (39, 40)  # before JAX 0.8, no hook is told of the first call
    assert "time.sleep(BATCH * item_s)" in run.findings[0].title


def test_a_slow_line_under_grain_is_named(case, needs):
    needs("grain")
    run = case("from_grain")
    assert run.verdict == "waiting-for-data"
    assert "time.sleep(0.01)" in run.findings[0].title


@pytest.mark.parametrize(
    ("how", "reason", "advice"),
    [
        ("anew", "a new function object", "once, before"),
        ("shapes", "another shape", "Pad the"),
        ("values", "a static argument", "static_argnums"),
    ],
)
def test_compiling_again_and_again(case, how, reason, advice):
    first = case("compiled", how).findings[0]
    assert (first.code, first.title.endswith("was compiled 20 times")) == ("recompiling", True)
    assert reason in first.evidence
    assert advice in first.fix


@pytest.mark.parametrize("grows", [True, False])
def test_single_operations_on_a_list_that_grows_are_compiled_again_and_again(case, grows):
    found = [finding for finding in case("operations_on_a_list", grows).findings if finding.code == "recompiling"]
    assert [("jnp.array(losses" in each.title, "use NumPy" in each.fix) for each in found] == [(True, True)] * grows


def test_a_jitted_gradient_whose_update_is_outside_is_training(case):
    assert case("gradients_with_the_update_by_hand") == [(20, 0), (20, 0)]


@pytest.mark.parametrize(("step", "trains"), [("decode", False), ("adapt", True)])
def test_a_cache_beside_weights_that_stay_is_no_training_but_an_adapter_is(case, step, trains):
    run = case("beside_fixed_weights", step)
    assert (run.steps, run.activities_s.training > 0) == (20, trains)


def test_compiling_under_pmap_names_the_users_function(case):
    first = case("compiled_under_pmap").findings[0]
    assert (first.title.endswith("total` was compiled 20 times"), "another shape" in first.evidence) == (True, True)


def test_compiling_for_two_shapes_is_warm_up(case):
    run = case("compiled", "twice")
    assert run.time_s.warmup > run.duration_s / 2
    assert "recompiling" not in [finding.code for finding in run.findings]


def test_nothing_more_is_compiled_and_no_array_is_kept(case):
    bare = case("what_a_program_could_notice", False)
    assert bare[1:] == (True, [True] * 6)
    assert case("what_a_program_could_notice", True) == bare


def test_debug_nans_and_the_monitor_both_keep_working(needs):
    needs("jax", "flax", "optax")
    # JAX itself stops checking in a process that has once left a `debug_nans` block, as some of its functions do.
    with apart.process(JAX_PLATFORMS="cpu") as call:
        raised, steps = call("jax_cases.with_debug_nans")
    assert raised == [True, True, False, True, True, False]
    assert steps >= 50


def test_the_back_end_is_not_started(needs, python):
    needs("jax")
    program = """
import time, jax, nbmonitor
with nbmonitor.monitor(record=False, interval=0.05) as monitor:
    time.sleep(0.3)
print(jax._src.xla_bridge.backends_are_initialized(), monitor.summary().notes[1:])
"""
    assert python("-c", program).stdout.strip() == "False []"


def test_an_old_jax_is_left_alone_and_mentioned_only_if_no_model_is_seen(needs, python):
    needs("jax")
    program = """
import jax, nbmonitor
jax.__version__ = "0.5.3"
del jax._src.pjit._get_fastpath_data
with nbmonitor.monitor(record=False) as monitor:
    print(monitor.summary().notes[1:])
    list(nbmonitor.watch(range(20)))
print(*monitor.summary().notes[1:])
"""
    done = python("-c", program)
    assert done.stdout == "[]\nIf the model is JAX's: its steps are seen from JAX 0.7.2 on, and this is 0.5.3.\n"
    assert "fault" not in done.stderr


def test_in_a_kernel_with_the_packages_of_kaggles_tpu_image(needs, monkeypatch, tmp_path):
    needs("jax", "flax", "optax")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    hide = "import sys; sys.modules.update(dict.fromkeys(['plotly', 'anywidget', 'pynvml', 'torch']))"
    training = """state = new_state(0.002)
for number in range(40):
    x, y = batch_at(number, 0.02)
    state, loss = step(state, x, y)"""
    cells = execute([hide, LOAD, "from tests.contract.libraries.jax import *", training])
    assert verdicts(cells[1]) == verdicts(cells[3]) == ["waiting-for-data"]
    assert "time.sleep(BATCH * item_s)" in (tmp_path / "nbmonitor-report.html").read_text()
