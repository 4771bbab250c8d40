import json

import pytest

from tests.support.results import codes, finding


@pytest.fixture
def case(needs, with_tensorflow):
    needs("tensorflow", "keras")
    return lambda name, *arguments: with_tensorflow(f"tf_cases.{name}", *arguments)


@pytest.mark.parametrize(
    ("name", "code", "fix"),
    [
        ("serial_map", "serial-map", ".map(load, num_parallel_calls=tf.data.AUTOTUNE)"),
        ("no_prefetch", "no-prefetch", ".prefetch(tf.data.AUTOTUNE)"),
        ("small_files", "slow-storage", "TFRecord"),
    ],
)
@pytest.mark.alone
def test_the_stage_to_change_is_named_until_it_is_changed(case, name, code, fix):
    (before,), (after,) = (case(name, fixed)["runs"] for fixed in (False, True))
    assert (before["verdict"], before["findings"][0]["code"]) == ("waiting-for-data", code)
    assert fix in finding(before, code)["fix"]
    assert not {"more-workers", "worker-restart"} & set(codes(before["findings"]))
    assert code not in codes(after["findings"])


@pytest.mark.parametrize("steps_per_execution", [1, 8])
@pytest.mark.parametrize("item_s", [0, 0.008, 0.02])
@pytest.mark.alone
def test_the_share_agrees_with_tf_profiler(case, item_s, steps_per_execution):
    ours, profilers = case("shares", item_s, steps_per_execution)
    assert profilers > 0
    assert ours == pytest.approx(profilers, abs=0.1)


@pytest.mark.alone
def test_a_slow_callback_is_named_with_its_own_time(case):
    run, seconds = case("slow_callback")
    (line,) = (each for each in run.lines if each.source == "time.sleep(0.08)")
    assert line.idle_s == pytest.approx(seconds, abs=0.07 * run.duration_s)
    assert run.time_s.data > run.duration_s / 4


def test_saving_by_keras_is_told_from_its_other_callbacks(case):
    found = next(each for each in case("saving_at_each_step").findings if each.code == "slow-line")
    assert ("`keras.ModelCheckpoint`" in found.title, "`save_freq`" in found.fix) == (True, True)


def test_a_line_that_makes_batches_by_hand_is_loading(case):
    run = case("batches_made_by_hand")
    assert run.verdict == "waiting-for-data"
    assert "time.sleep(0.04)" in run.findings[0].title


@pytest.mark.long
def test_a_pipeline_that_is_begun_anew_for_each_batch_is_one_alarm(case):
    alarms = codes(case("begun_anew_for_each_batch")["findings"], alarms_only=True)
    assert [code for code in alarms if code != "busy-machine"] == ["loader-restart"]


def test_a_summary_holds_what_the_graph_has_counted_up_to_now(case):
    assert case("asked_while_running")["runs"][0]["steps"] == 40


@pytest.mark.alone
def test_tracing_is_warm_up(case):
    (run,) = case("slow_tracing")["runs"]
    assert run["verdict"] == "compute-bound"
    assert run["time_s"]["warmup"] >= 1.5


@pytest.mark.parametrize("name", ["traced_earlier", "without_graph_timing"])
def test_a_graph_without_timestamps_is_never_called_healthy(case, name):
    summary = case(name)
    (run,) = summary["runs"]
    assert (run["verdict"], run["time_s"]["data"]) == ("unknown", None)
    assert "The wait for data is not measured" in " ".join(summary["notes"])


def test_a_model_is_saved_without_us_and_trains_on_after_us(case):
    (own, reloaded, exported), history, graph = case("saved_and_used_afterwards")
    assert own == reloaded
    assert exported[0] == pytest.approx(own[0])
    assert history["loss"][0] > 0
    assert b"Timestamp" not in graph


@pytest.mark.parametrize("tpu", [False, True])
def test_an_untested_strategy_is_left_alone_and_a_tpu_is_never_sent_to_a_gpu(case, tpu):
    summary, operations = case("under_another_strategy", tpu)
    assert "Timestamp" not in operations
    assert "leaves CentralStorageStrategy alone" in summary
    assert ("GPU" in summary) != tpu


def test_placement_is_read_without_starting_tensorflow(needs, nvml, python, tmp_path):
    needs("tensorflow", "keras")
    (tmp_path / "job.py").write_text("""
import sys, time, nbmonitor, tensorflow as tf
time.sleep(1)
nbmonitor.current().summary()
tf.config.set_visible_devices([], "GPU")  # each of these raises once TensorFlow has started its devices
tf.config.threading.set_intra_op_parallelism_threads(1)
from tests.contract.libraries.tensorflow import fit
fit(0.01, 0.01)  # its sleeps make it long enough for a verdict, however busy the machine is
assert "torch" not in sys.modules
""")
    python("-m", "nbmonitor", "run", "--json", "out.json", "job.py")
    (run,) = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert run["verdict"] == "not-on-gpu"
    assert "tensorflow" in run["findings"][0]["fix"].lower()


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("row by row", ["one-at-a-time", "not-jitted"]),
        ("on its own results", ["not-jitted"]),
        ("after each step", ["not-jitted"]),
        ("now and then", []),
    ],
)
def test_a_model_that_is_called_eagerly(case, how, expected):
    found = [each for each in case("called_eagerly", how).findings if each.code in ("one-at-a-time", "not-jitted")]
    assert [each.code for each in found] == expected
    assert len({each.cause for each in found}) == len(expected[:1])


def test_what_a_callback_reads_is_not_taken_for_the_arrays_of_the_fit(case):
    assert case("other_data_in_a_callback") == {("arrays", 64), (None, 3)}
