"""What samples of a TensorFlow loop may be blamed for. Nothing says whether its GPU was idle at the time."""

from dataclasses import replace

import pytest

from nbmonitor.recording.records import Model, SourceLine, Work
from nbmonitor.recording.tally import HIDDEN, UNSEEN
from tests.support import recordings


def blamed_s(device, util=None, loop=None, **tally):
    run = recordings.run(
        util=util,
        wait_s=tally.get("waited_in_graphs_s", 0.0),
        models=(Model("model", {device: 1000}, library="tensorflow"),),
        sites={"log": SourceLine(None, "log(loss)", "wandb.log", "host")},
        tally={"loop": loop or {HIDDEN: 60.0, "log": 40.0}, **tally},
    )
    judged = recordings.judged(run, on=recordings.machine(gpus=int(device != "cpu")))
    return sum(line["idle_s"] for line in judged["lines"] if line["source"] == "log(loss)")


@pytest.mark.parametrize(("util", "seconds"), [(50, 40), (70, 30), (100, 0), (None, 0)])
def test_on_a_gpu_a_line_costs_no_more_than_the_measured_idle_time(util, seconds):
    assert blamed_s("cuda:0", util) == pytest.approx(seconds)


def test_waits_inside_a_graph_do_not_make_a_line_look_cheaper():
    assert blamed_s("cpu", waited_in_graphs_s=50.0) == pytest.approx(40)


def test_samples_of_an_earlier_release_blame_no_line():
    assert blamed_s("cpu", loop={"forward": 60.0, "log": 40.0}) == 0


def test_frequent_evaluation_is_told_even_where_too_much_is_unmeasured_for_a_verdict():
    run = recordings.run(
        models=(Model("model", {"cpu": 1000}, library="tensorflow"),),
        counts={"passes": 20, "forward_s": 30.0, "step_s": 60.0},
        tally={"loop": {HIDDEN: 50.0, UNSEEN: 50.0}},
    )
    judged = recordings.judged(run, on=recordings.machine(gpus=0))
    assert (judged["verdict"], judged["findings"][0]["code"]) == ("unknown", "frequent-evaluation")
    assert judged["headline"] == "Evaluating again and again has taken 60% of the time"


@pytest.mark.parametrize(
    ("device", "util", "is_eager", "found"),
    [
        ("cuda:0", 20, True, [("not-jitted", "critical")]),
        ("cuda:0", 20, False, [("small-steps", "critical")]),
        ("cuda:0", 97, True, []),
        ("cpu", None, True, [("not-jitted", "info")]),
    ],
)
def test_eager_steps_are_an_alarm_only_where_a_gpu_stands_idle(device, util, is_eager, found):
    model = Model("model", {device: 1000}, library="tensorflow")
    run = recordings.run(10.0, util=util, models=(model,), tally={"loop": {HIDDEN: 10.0}})
    run = replace(run, total=replace(run.total, updates=1000), work=Work(updates_eagerly=is_eager))
    judged = recordings.judged(run, on=recordings.machine(gpus=int(device != "cpu")))
    findings = judged["findings"]
    assert "compiling found no waste" not in judged["headline"]
    assert [
        (each["code"], each["severity"]) for each in findings if each["code"] in ("not-jitted", "small-steps")
    ] == found
