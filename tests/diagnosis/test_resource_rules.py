import math
import random
import re
from dataclasses import replace

import pytest

from nbmonitor.diagnosis.summary import Diagnoser, summarize
from nbmonitor.recording import series
from nbmonitor.recording.records import Loader, Run
from nbmonitor.recording.tally import Tally
from nbmonitor.recording.timeline import Point, Timeline
from nbmonitor.views import text
from tests.support.recordings import GIB, inferring, judged, machine, recording, run
from tests.support.results import codes, finding

MIB = 2**20
GPU_MEMORY = series.of_gpu(0, series.GPU_MEMORY)


def points(seconds, **curves):
    timeline, noise = Timeline(), random.Random(0)
    for now in range(seconds):
        timeline.add(
            Point.of(now, now + 1, {name: curve(now) + noise.gauss(0, 5 * MIB) for name, curve in curves.items()})
        )
    return timeline.points()


def memory(seconds, curve, grows=series.RAM_MAIN):
    parts = {series.RAM_MAIN: lambda _: GIB, series.RAM_WORKERS: lambda _: GIB, grows: lambda now: GIB + curve(now)}
    return points(seconds, **parts | {series.RAM: lambda now: 3 * GIB + curve(now)})


def going_on(ended, **more):
    return replace(ended, recent=ended.total, **more)


def watched(seconds, readings, **more):
    return judged(going_on(run(seconds, util=95, **more)), points=readings)


LEAKS = {
    "steady": lambda now: 10 * MIB * now,
    "each epoch": lambda now: 300 * MIB * (now // 30),
    "after a warm-up": lambda now: 4 * GIB * min(1, now / 20) + 10 * MIB * now,
    "starting late": lambda now: 10 * MIB * max(0, now - 500),
}
NO_LEAKS = {
    "flat": lambda now: 0,
    "warm-up": lambda now: 8 * GIB * min(1, now / 20),
    "a cache that is full": lambda now: 20 * MIB * min(now, 480),
    "a cache that levels off": lambda now: 10 * GIB * (1 - math.exp(-now / 120)),
    "a new fold": lambda now: 5 * GIB * (now > 400),
    "a new fold just now": lambda now: 5 * GIB * (now > 595),
    "freed each epoch": lambda now: 100 * MIB * (now % 20),
    "too slow to matter": lambda now: 0.1 * MIB * now,
}


@pytest.mark.parametrize(("importing_s", "expected"), [(30, []), (10, ["ram-growth"])])
def test_importing_a_library_is_no_leak_but_growth_after_it_is(importing_s, expected):
    readings = [
        point.joined(Point.of(point.start_s, point.end_s, {series.MODULES: 150 * min(point.end_s, importing_s)}))
        for point in memory(30, lambda now: 100 * MIB * now)
    ]
    assert codes(summarize(recording(points=tuple(readings), running="cell 2")).findings) == expected


@pytest.mark.parametrize("shape", LEAKS)
def test_a_leak_gets_the_time_left(shape):
    found = finding(watched(600, memory(600, LEAKS[shape])), "ram-growth")
    left_min = (27 * GIB - LEAKS[shape](599)) / (10 * MIB) / 60
    assert float(found["title"].split()[-2]) == pytest.approx(left_min, rel=0.15)
    assert found["evidence"].startswith("Your process grows")


@pytest.mark.parametrize("shape", NO_LEAKS)
def test_what_is_no_leak(shape):
    assert watched(600, memory(600, NO_LEAKS[shape]))["findings"] == []
    assert watched(600, points(600, **{GPU_MEMORY: lambda now: GIB + NO_LEAKS[shape](now) / 2}))["findings"] == []


def test_workers_that_grow_are_named_and_another_program_is_not_blamed_on_them():
    found = finding(watched(600, memory(600, LEAKS["steady"], series.RAM_WORKERS)), "ram-growth")
    assert found["evidence"].startswith("The workers grow")
    assert watched(600, memory(600, LEAKS["steady"], "another program"))["findings"] == []


FILLING = {
    "ram-growth": memory(60, lambda now: 100 * MIB * now),
    "disk-low": points(60, **{series.DISK_USED: lambda now: 100 * MIB * now, series.DISK_FREE: lambda _: 20 * GIB}),
}


@pytest.mark.parametrize("code", FILLING)
def test_growth_with_no_training_belongs_to_no_run_and_ends_with_its_cell(code):
    loading = Run(1, "cell 2", 0.0, Tally(60.0))
    (found,) = summarize(recording(points=FILLING[code], running="cell 2")).findings
    assert (found.code, found.severity) == (code, "critical")
    assert not re.search("train|loss|checkpoint", found.evidence + found.fix)
    assert summarize(recording(points=FILLING[code])).findings == []
    assert summarize(recording(loading, points=FILLING[code], running="cell 3")).findings == []


TRAINING = run(60, util=95)


@pytest.mark.parametrize(
    ("work", "severity", "forecast"),
    [
        (going_on(TRAINING, batches_left=("train_loader", 500)), "critical", "will be full in about 4 min"),
        (TRAINING, "warning", "would have been full after another 4 min"),
        (inferring(TRAINING), "info", "would have been full after another 4 min"),
        (going_on(inferring(TRAINING)), "critical", "will be full in about 4 min"),
        (going_on(inferring(TRAINING), batches_left=("train_loader", 9000)), "critical", "will be full in about 4 min"),
        (
            going_on(inferring(TRAINING), batches_left=("train_loader", 500)),
            "info",
            "will be full in about 4 min, but this pass should end in 30.0 s",
        ),
    ],
)
def test_a_forecast_allows_for_the_end_of_the_work(work, severity, forecast):
    found = finding(judged(work, points=FILLING["ram-growth"]), "ram-growth")
    assert (found["severity"], found["title"]) == (severity, f"At this rate, RAM {forecast}")
    assert ("loss.item()" in found["fix"]) == bool(work.total.updates)


def test_jax_taking_three_quarters_of_the_card_at_once_is_no_leak():
    assert watched(600, points(600, **{GPU_MEMORY: lambda now: 0.75 * 15 * GIB * (now > 300)}))["findings"] == []


def test_memory_that_grows_while_a_model_is_compiled_is_no_leak():
    readings = memory(14, lambda now: 100 * MIB * now)
    assert codes(watched(14, readings)["findings"]) == ["ram-growth"]
    assert watched(14, readings, tally={"warmup_s": 5.0, "model_s": 9.0})["findings"] == []


def test_gpu_memory():
    found = finding(watched(600, points(600, **{GPU_MEMORY: LEAKS["steady"]})), "gpu-memory-growth")
    assert found["title"] == "At this rate, the memory of cuda:0 will be full in about 16 min"
    assert found["severity"] == "critical"


@pytest.mark.parametrize(
    ("curve", "batch_bytes", "title"),
    [
        (lambda now: 13 * GIB, MIB, "/dev/shm is nearly full"),
        (lambda now: GIB, 3 * GIB, "train_loader can fill /dev/shm"),
        (LEAKS["steady"], MIB, "At this rate, /dev/shm will be full in about 14 min"),
        (lambda now: 5 * GIB, GIB, None),
    ],
)
def test_shared_memory(curve, batch_bytes, title):
    loader = Loader("train_loader", "Images", 2, prefetch_factor=2, batch_bytes=batch_bytes)
    found = watched(600, points(600, **{series.SHM: curve}), loader=loader)["findings"]
    assert [each["title"] for each in found] == [title] * bool(title)


@pytest.mark.parametrize(
    ("curve", "title"),
    [
        (LEAKS["steady"], "At this rate, the disk will be full in about 24 min"),
        (lambda now: 19.9 * GIB, "The disk is nearly full"),
        (NO_LEAKS["a new fold"], None),
    ],
)
def test_the_disk(curve, title):
    readings = points(600, **{series.DISK_USED: curve, series.DISK_FREE: lambda now: 20 * GIB - curve(now)})
    assert [each["title"] for each in watched(600, readings)["findings"]] == [title] * bool(title)


@pytest.mark.parametrize(("share", "found"), [(0.5, ["gpu-throttled"]), (0.05, [])])
def test_throttling(share, found):
    assert codes(judged(run(util=95, readings={series.of_gpu(0, series.GPU_THROTTLED): share}))["findings"]) == found


@pytest.mark.parametrize(("hours", "severities"), [(6, []), (11.2, ["warning"]), (11.9, ["critical"])])
def test_the_time_limit(hours, severities):
    on = machine(time_limit_s=12 * 3600, age_s=hours * 3600)
    assert [each.severity for each in summarize(recording(on=on, points=points(10))).findings] == severities


def test_an_epoch_that_cannot_end_in_time_is_told_early():
    total = run(util=95)
    live = replace(total, recent=total.total, batches_left=("train_loader", 500_000))
    (found,) = summarize(recording(live, on=machine(time_limit_s=12 * 3600), points=points(100))).findings
    assert "This epoch needs 13.9 h more" in found.evidence


def status(recorded):
    return text.status(Diagnoser().report(recorded))


def test_lost_time_in_hours_of_kaggles_quota():
    starved = run(7200, wait_s=5400, idle_s=5400, util=25)
    assert "1.50 hours of Kaggle's quota" in status(recording(starved, on=machine(service="Kaggle")))
    brief = recording(run(10, wait_s=5, idle_s=5, util=50), on=machine(service="Kaggle"))
    assert "5.0 s, or under 0.01 hours" in status(brief)
    assert "quota" not in status(recording(starved))
    assert "lost" not in status(recording(run(util=95)))
