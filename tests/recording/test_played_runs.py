"""Runs played to the recorder as events, on a clock that the test moves. No library and no real time is involved."""

from dataclasses import replace

import pytest

from nbmonitor.recording import series
from nbmonitor.recording.records import Loader, Model
from nbmonitor.recording.run_recorder import MAX_LOADERS
from tests.support import recordings
from tests.support.player import LOADER, Player
from tests.support.results import codes


@pytest.mark.parametrize(
    ("wait_s", "model_s", "log_s", "verdict", "first"),
    [
        (0.3, 0.1, 0.0, "waiting-for-data", "more-workers"),
        (0.016, 0.084, 0.0, "waiting-for-data", "more-workers"),
        (0.014, 0.086, 0.0, "compute-bound", None),
        (0.0, 0.069, 0.031, "host-bound", "slow-line"),
        (0.0, 0.071, 0.029, "compute-bound", None),
    ],
)
def test_the_time_and_the_verdict(wait_s, model_s, log_s, verdict, first):
    player = Player()
    player.now += 100
    player.epoch(wait_s, model_s, log_s, batches=200)
    player.now += 100
    run = player.summary()
    parts = {"data": 200 * wait_s, "compute": 200 * model_s, "host": 200 * log_s}
    assert {name: run["time_s"][name] for name in parts} == pytest.approx(parts)
    assert run["duration_s"] == pytest.approx(sum(parts.values()))
    assert (run["steps"], run["loaders"][0]["batches"], run["loaders"][0]["samples"]) == (200, 200, 800)
    assert (run["verdict"], next(iter(codes(run["findings"], alarms_only=True)), None)) == (verdict, first)


def test_lines_sampled_in_a_gap_or_after_the_last_step_are_not_the_loops():
    player = Player()
    for _ in range(2):
        player.epoch(0.0, 0.1)
        player.spend("log", 60)
    run = player.summary()
    assert (run["time_s"]["between"], run["time_s"]["host"]) == pytest.approx((60, 0))


def test_warm_up_is_left_out_of_the_step_that_it_falls_in():
    player = Player()
    current = player.run.pass_began(LOADER)
    player.batch(current, 0.1)
    player.run.warmup_began(compiles_model=True)
    player.now += 30
    assert player.recorder.recording().latest.total.warmup_s == pytest.approx(30)
    player.run.warmup_ended(player.now)
    player.now += 0.2
    player.batch(current, 0.1)
    run = player.recorder.close()
    assert (run.total.warmup_s, run.total.loaders["loader"].step_s, run.compiled) == (30, pytest.approx(0.2), True)


@pytest.mark.parametrize(("first_s", "warmup_s"), [(4.5, 4.0), (0.5, 0.0)])
def test_a_first_step_on_a_gpu_is_warm_up_by_what_it_takes_longer_than_the_next(first_s, warmup_s):
    player = Player("cuda:0")
    player.run.step(forwards=1)
    player.run.first_call_began()
    for step_s in (first_s, 0.5, 0.5):
        player.now += step_s
        player.run.step(updates=1)
    assert player.summary()["time_s"]["warmup"] == pytest.approx(warmup_s)


ON_GPU, ON_CPU = Model("net", {"cuda:0": 1000}), Model("calibrator", {"cpu": 1})


@pytest.mark.parametrize(
    ("phases", "judged_by"),
    [
        ([(ON_GPU, 100, 1.0), (ON_CPU, 500, 0.001)], (ON_GPU,)),
        ([(ON_CPU, 500, 0.001), (ON_GPU, 100, 1.0)], (ON_GPU,)),
        ([(ON_GPU, 100, 1.0), (ON_CPU, 50, 1.0)], (ON_GPU, ON_CPU)),
        ([(ON_GPU, 20, 1.0), (ON_CPU, 30, 1.0)] * 2 + [(ON_GPU, 30, 1.0)], (ON_GPU, ON_CPU)),
        ([(ON_GPU, 20, 0.1), (ON_CPU, 100, 1.0)], (ON_CPU,)),
        ([(ON_CPU, 100, 1.0), (ON_GPU, 20, 0.1)], (ON_CPU,)),
        ([(ON_CPU, 1, 4.0), (ON_GPU, 20, 0.1)], (ON_GPU,)),
        ([(ON_GPU, 1, 4.0), (ON_CPU, 20, 0.1)], (ON_CPU,)),
    ],
)
def test_a_run_with_models_on_both_devices_is_judged_where_it_spent_longer(phases, judged_by):
    player = Player("cuda:0")
    for model, steps, step_s in phases:
        player.run.models_placed((model,), "cuda" if model is ON_GPU else None)
        for _ in range(steps):
            player.spend("forward", step_s)
            player.run.step(updates=1)
    assert player.recorder.recording().latest.models == (model,)  # a live view is about the last seconds
    assert player.recorder.close().models == judged_by


def test_inference_that_is_found_on_the_gpu_only_late_is_not_taken_to_have_run_on_the_cpu():
    player = Player("cuda:0")
    for found, steps, step_s in [(ON_CPU, 64, 0.001), (ON_CPU, 40, 0.25), (ON_GPU, 20, 0.25)]:
        player.run.models_placed((found,))
        for _ in range(steps):
            player.spend("forward", step_s)
            player.run.step(forwards=1)
    assert player.recorder.close().models == (ON_GPU,)


def peek(player):
    player.batch(player.run.pass_began(LOADER), 0.0)


def trial_call(player):
    player.run.step(forwards=1)
    player.run.first_call_began()


@pytest.mark.parametrize(("check", "pause_s"), [(peek, 600), (trial_call, 600), (trial_call, 3)])
def test_what_lies_between_a_check_and_the_training_is_preparing(check, pause_s):
    player = Player("cuda:0")
    check(player)
    player.spend("log", pause_s)
    for _ in range(20):
        player.run.step(forwards=1)
        player.spend("forward", 0.1)
        player.run.step(updates=1)
    run = player.summary()
    assert (run["activities_s"]["preparing"], run["activities_s"]["training"]) == pytest.approx((pause_s, 2))
    assert (run["time_s"]["warmup"], run["steps_per_s"], run["samples_per_s"]) == (0, pytest.approx(10), None)


def test_a_first_call_that_loads_kernels_is_warm_up_though_no_update_follows():
    player = Player("cuda:0")
    trial_call(player)
    player.spend("forward", 4)
    player.spend("log", 1)
    player.run.step(forwards=1)
    assert player.recorder.close().total.warmup_s == pytest.approx(5)


def test_only_the_idle_part_of_a_wait_on_a_gpu_is_data():
    player = Player("cuda:0")
    player.run.step(forwards=1)
    current = player.run.pass_began(LOADER)
    for number in range(100):
        player.batch(current, 0.1)
        player.run.step(updates=1)
        if number % 10 == 0:
            player.run.idle_timed(current, False, 0, host_s=0.1, idle_s=0.025)
    run = player.summary()
    assert (run["loaders"][0]["wait_s"], run["gpus"][0]["idle_for_data_s"]) == pytest.approx((10, 2.5))


def test_a_wait_shows_while_it_lasts_and_counts_once():
    player = Player()
    current = player.run.pass_began(LOADER)
    player.run.wait_began(current)
    player.now += 7
    assert player.recorder.recording().latest.total.loaders["loader"].wait.host_s == 7
    player.now += 1
    player.run.wait_ended(current, 4)
    assert player.summary()["loaders"][0]["wait_s"] == 8


def test_the_batches_left_follow_the_pass():
    player = Player()
    current = player.run.pass_began(LOADER)
    player.run.loader_described(current, batches_left=10)
    for _ in range(3):
        player.batch(current, 0.1)
    assert player.recorder.recording().latest.batches_left == ("loader", 7)
    player.run.pass_ended(current, exhausted=False)
    assert player.recorder.recording().latest.batches_left is None


def test_loaders_past_the_limit_count_as_one():
    player = Player()
    for number in range(MAX_LOADERS + 5):
        player.epoch(0.1, 0.1, batches=1, loader=Loader(f"file {number}", "Rows"))
    loaders = player.summary()["loaders"]
    assert (len(loaders), loaders[-1]["name"], loaders[-1]["batches"]) == (MAX_LOADERS + 1, "other loaders", 5)


def test_steps_longer_than_a_poll_still_draw_a_line_with_the_true_wait():
    player = Player()
    current = player.run.pass_began(LOADER)
    player.run.step()
    for poll in range(1, 41):
        player.now += 0.5 if poll % 4 else 0.4
        if poll % 4 == 0:
            player.batch(current, 0.1)
        player.recorder.add(player.now - 0.5, player.now, {})
    name = series.of_loader("loader", series.LOADER_WAIT)
    points = player.recorder.recording().points
    assert [point.values[name].mean for point in points[3:]] == pytest.approx([100] * 37)


@pytest.mark.parametrize(("first_wait_s", "first_idle_s"), [(0.2, 0.0), (0.4, 0.4)])
def test_the_first_second_is_as_busy_as_the_rest_but_for_its_own_idle_time(first_wait_s, first_idle_s):
    """Each later step takes 0.5 s, of which the host waits 0.4 and the GPU is idle for 0.1."""
    player = Player("cuda:0")
    player.run.step(forwards=1)
    current, idle_s = player.run.pass_began(LOADER), 0.0
    for number in range(10):
        began, (wait_s, more_idle_s) = player.now, (first_wait_s, first_idle_s) if number < 2 else (0.4, 0.1)
        player.batch(current, wait_s)
        player.run.idle_timed(current, False, 0, wait_s, more_idle_s)
        idle_s += more_idle_s
        player.now = began + 0.5 - 0.01 * (number == 1)
        player.run.step(updates=1)
        player.recorder.add(began, player.now, {series.of_gpu(0, series.GPU_UTIL): 80.0})
    run = player.summary()
    assert run["time_s"]["data"] == pytest.approx(idle_s, abs=0.03)
    assert run["time_s"]["compute"] == pytest.approx(run["duration_s"] - idle_s, abs=0.03)


def test_polls_at_which_the_host_is_blocked_do_not_make_the_gpu_look_busier():
    """Each round waits 1 s for data with the GPU idle, and then 2 s for the GPU."""
    player = Player("cuda:0")
    player.run.step(forwards=1)
    current = player.run.pass_began(LOADER)
    for poll in range(60):
        began, part = player.now, poll % 6
        if part < 2:
            player.batch(current, 0.5)
            player.run.idle_timed(current, False, 0, 0.5, 0.5)
        else:
            player.now += 0.5
        if part == 5:
            player.run.step(updates=1)
        player.recorder.add(began, player.now, {series.of_gpu(0, series.GPU_UTIL): 100.0 * (part >= 2)})
    run = player.summary()
    assert (run["time_s"]["data"], run["time_s"]["compute"]) == pytest.approx((10, 20), abs=0.1)


def test_a_reading_counts_whole_though_its_poll_fell_inside_a_step():
    """The GPU works in every other half second, in which a step ends early. In the others, one ends late."""
    player = Player("cuda:0")
    player.run.step(forwards=1)
    for poll in range(1, 62):
        began = player.now
        player.now += 0.1 if poll % 2 else 0.45
        player.run.step(updates=1)
        player.now = poll / 2
        player.recorder.add(began, player.now, {series.of_gpu(0, series.GPU_UTIL): 100.0 * (poll % 2)})
    run = player.summary()
    assert run["time_s"]["compute"] == pytest.approx(run["duration_s"] / 2, rel=0.03)


def test_a_reading_that_is_mostly_of_a_gap_is_not_the_steps():
    player = Player("cuda:0")
    for stretch in range(2):
        for _ in range(11):
            player.spend("forward", 0.05)
            player.run.step(updates=1)
        for poll in range(2, 14) if stretch == 0 else ():
            player.now = poll / 2 + 0.1
            player.recorder.add(player.now - 0.6, player.now, {series.of_gpu(0, series.GPU_UTIL): 10.0})
    assert player.summary()["time_s"]["compute"] is None


@pytest.mark.parametrize(("call", "warmup_s"), [("importlib._find_and_load", 3.0), ("torch.save", 0.0)])
def test_a_long_import_inside_the_loop_is_warm_up(call, warmup_s):
    player = Player()
    player.run.line_found("once", replace(player.run.source_lines["log"], call=call))
    player.epoch(0.0, 0.1)
    player.spend("once", 3.0)
    player.epoch(0.0, 0.1)
    run = player.summary()
    assert run["time_s"]["warmup"] == pytest.approx(warmup_s)
    assert run["verdict"] == ("compute-bound" if warmup_s else "host-bound")


def test_an_earlier_releases_share_of_waiting_is_still_read_as_the_hosts():
    run = recordings.run(wait_s=60.0, idle_s=20.0, util=80.0, readings={series.WAITING: 0.5})
    assert recordings.judged(run)["time_s"]["compute"] == pytest.approx(80 * (1 - 0.6) / (1 - 0.5))


@pytest.mark.parametrize(
    ("samples", "share", "verdict"),
    [(50, 0.18, "compute-bound"), (1000, 0.18, "waiting-for-data"), (50, 0.3, "waiting-for-data")],
)
def test_a_sampled_line_must_pass_the_limit_by_more_than_chance(samples, share, verdict):
    player = Player()
    player.run.line_found("feed", replace(player.run.source_lines["log"], feeds_model=True))
    player.run.step(updates=1)
    for number in range(samples):
        player.spend("feed" if number < share * samples else "forward", 2 / samples)
        player.run.step(updates=1)
    summary = player.summary()
    assert summary["time_s"]["data"] == pytest.approx(2 * share)
    assert summary["verdict"] == verdict


@pytest.mark.parametrize(
    ("own_cache", "waits_s", "is_told"),
    [
        (None, [0.5], None),
        ("self.kept", [0.5], "`self.kept` keeps each example"),
        (None, [0.5, 0.01, 0.01], "took 500 ms to load in the first pass, but only 10 ms in later ones"),
        (None, [0.5, 0.09, 0.09], None),
        ("self.kept", [0.5, 0.3, 0.3], None),
    ],
)
def test_a_loader_that_is_slow_only_in_its_first_pass_gets_no_workers(own_cache, waits_s, is_told):
    player, loader = Player("cuda:0"), replace(LOADER, own_cache=own_cache)
    for wait_s in waits_s:
        player.epoch(wait_s, 0.1, loader=loader)
    findings = player.summary()["findings"]
    if is_told:
        (found,) = findings
        assert (found["code"], found["severity"], found["fix"]) == ("slow-first-pass", "info", "")
        assert is_told in found["evidence"]
    else:
        assert findings[0]["code"] == "more-workers"
