from dataclasses import replace

import pytest

from nbmonitor.diagnosis.summary import Diagnoser
from nbmonitor.recording import series
from nbmonitor.recording.records import Loader
from tests.support.recordings import judged, machine, recording, run
from tests.support.results import codes


@pytest.mark.parametrize(
    ("idle_s", "util", "verdict"),
    [
        (14, 80, "compute-bound"),
        (15, 80, "waiting-for-data"),
        (1, 70.5, "compute-bound"),
        (1, 68, "host-bound"),
        (20, 45, "host-bound"),
        (40, 25, "waiting-for-data"),
        (0, 3, "host-bound"),
    ],
)
def test_the_limits(idle_s, util, verdict):
    summary = judged(run(wait_s=50, idle_s=idle_s, util=util))
    assert summary["verdict"] == verdict
    assert summary["time_s"]["host"] == pytest.approx(100 - util - idle_s)


def test_a_busy_cpu_beside_a_busy_gpu_is_no_alarm():
    summary = judged(run(wait_s=1, idle_s=0.5, util=96, readings={series.CPU_MAIN: 1, series.CPU_WORKERS: 3}))
    assert (
        summary["headline"].partition(". ")[0] == "GPU busy 96% of the time: the model is the limit, not the busy CPU"
    )
    assert codes(summary["findings"], alarms_only=True) == []


def test_one_core_that_spins_for_the_gpu_is_no_bottleneck():
    summary = judged(run(wait_s=1, idle_s=0.5, util=96, readings={series.CPU_MAIN: 1}))
    assert (summary["verdict"], summary["findings"]) == ("compute-bound", [])


def test_unread_utilisation_is_null_and_the_headline_says_so():
    summary = judged(run(wait_s=1, idle_s=0.5))
    assert (summary["gpus"][0]["util_mean"], summary["time_s"]["host"]) == (None, None)
    assert "cannot be read" in summary["headline"]


def test_without_events_a_wait_never_exceeds_the_gpus_idle_time():
    summary = judged(run(wait_s=60, util=95))
    assert (summary["verdict"], summary["gpus"][0]["idle_for_data_s"]) == ("compute-bound", None)


def test_shares_never_pass_the_whole():
    assert "100%" in judged(run(wait_s=387, device="cpu"), on=machine(0))["headline"]


@pytest.mark.parametrize(
    ("seconds", "steps", "reason"), [(0.9, 500, "under 1 s"), (3, 9, "fewer than 10"), (30, 1, "fewer")]
)
def test_too_little_seen(seconds, steps, reason):
    summary = judged(run(seconds, steps, util=90))
    assert summary["verdict"] == "unknown"
    assert reason in summary["headline"]


def live_verdicts(idle_shares):
    judge = Diagnoser()
    for second, share in enumerate(idle_shares, 20):
        recent = run(15, 150, wait_s=15 * share, idle_s=15 * share, util=80 * (1 - share)).total
        live = replace(run(second, idle_s=0), recent=recent)
        yield judge.report(recording(live), live=True).run.verdict


def test_a_live_verdict_holds_still_near_the_limit_and_through_a_blip():
    assert set(live_verdicts([0.16, 0.14, 0.13, 0.14, 0.16, 0.13, 0.14, 0.14])) == {"waiting-for-data"}
    assert set(live_verdicts([0.02, 0.02, 0.3, 0.02, 0.3, 0.02])) == {"compute-bound"}


def test_muting_changes_the_answer_about_a_live_run_that_was_just_judged():
    live = replace(run(20, idle_s=12), recent=run(15, 150, wait_s=9, idle_s=9, util=30).total)
    judge, whole = Diagnoser(), recording(live)
    found = [finding.code for finding in judge.report(whole, live=True).findings]
    assert "slow-loader" in found
    judge.mute("slow-loader")
    assert "slow-loader" not in [finding.code for finding in judge.report(whole, live=True).findings]


def test_a_live_verdict_follows_a_lasting_change():
    assert list(live_verdicts([0.6, 0.02, 0.02, 0.02]))[-2:] == ["waiting-for-data", "compute-bound"]


def test_a_few_long_steps_get_a_verdict():
    assert judged(run(30, 3, util=90))["verdict"] == "compute-bound"


@pytest.mark.parametrize(
    ("name", "dataset", "told"),
    [("Tensor", "Tensor", "DataLoader(Tensor)"), ("list #2", "list", "DataLoader(list) #2"), ("rows", "list", "rows")],
)
def test_a_loader_with_no_name_is_not_called_by_its_bare_container(name, dataset, told):
    summary = judged(run(wait_s=50, idle_s=50, util=45, loader=Loader(name, dataset, batch_size=32)))
    assert summary["headline"].endswith(f"waiting for {told}")
    assert summary["findings"][0]["title"].startswith(f"Waiting for {told} ")
    assert summary["loaders"][0]["name"] == summary["findings"][0]["loader"] == name


@pytest.mark.parametrize(("idle_s", "severity"), [(20, "info"), (90, "warning")])
def test_a_wait_with_no_known_cure_is_never_critical(idle_s, severity):
    (found,) = judged(run(wait_s=idle_s, idle_s=idle_s, util=100 - idle_s))["findings"]
    assert (found["code"], found["severity"]) == ("slow-loader", severity)


@pytest.mark.parametrize(("device", "is_checked"), [("cpu", True), ("cuda:0", False)])
def test_an_evaluation_that_may_only_have_been_queued_is_not_called_checked(device, is_checked):
    summary = judged(run(wait_s=1, device=device, util=96), on=machine(gpus=int(device != "cpu")))
    assert (summary["verdict"], "evaluation" in summary["headline"]) == ("compute-bound", is_checked)
