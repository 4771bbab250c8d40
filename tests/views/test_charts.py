from dataclasses import replace

import pytest

from nbmonitor.recording import series
from tests.support.player import LOADER, Player
from tests.support.recordings import machine
from tests.views.frames import display_of


def train(player, waits_s):
    for name, wait_s in waits_s.items():
        began = player.now
        player.epoch(wait_s, 0.1, loader=replace(LOADER, name=name))
        player.recorder.add(began, player.now, {})


def test_the_loader_that_is_blamed_is_drawn_whatever_its_name():
    player = Player()
    train(player, {"zebras": 0.5, "train_a": 0.001, "train_b": 0.002})
    figure = display_of(player.recorder.recording).frame().figure
    assert [trace["name"] for trace in figure["data"] if trace["xaxis"] == "x2"] == ["train_b", "zebras"]


def test_a_zoom_lasts_for_one_run():
    player, revisions = Player(), []
    for begins in (False, False, True):
        if begins:
            player.begin("cell 2")
        train(player, {"loader": 0.1})
        revisions.append(display_of(player.recorder.recording).frame().figure["layout"]["uirevision"])
    assert revisions[0] == revisions[1] != revisions[2]


def values_of(player, name):
    figure = display_of(player.recorder.recording).frame().figure
    return [y for trace in figure["data"] if trace["name"] == name for y in trace["y"] if y is not None]


def test_steady_long_steps_draw_a_steady_throughput():
    player = Player()
    current = player.run.pass_began(LOADER)
    for poll in range(80):
        began = player.now
        if poll % 4 == 0:
            player.batch(current, 0.0)
        player.spend("forward", 0.5)
        if poll % 4 == 3:
            player.run.step(updates=1)
        player.recorder.add(began, player.now, {})
    drawn = values_of(player, "samples a second")
    assert len(drawn) > 60
    assert set(drawn) == {2}


def test_the_start_of_a_first_wait_is_not_drawn_as_a_short_wait():
    player = Player()
    current = player.run.pass_began(LOADER)
    player.run.wait_began(current)
    player.now += 0.001
    player.recorder.add(0.0, player.now, {})
    player.now += 0.099
    player.run.wait_ended(current, 4)
    player.run.step(updates=1)
    player.recorder.add(0.001, player.now, {})
    assert set(values_of(player, "loader")) == {100}


def test_two_cards_with_the_same_readings_do_not_hide_each_other():
    player = Player("cuda:0")
    player.recorder.machine = machine(gpus=2)
    player.epoch(0.1, 0.1)
    player.recorder.add(0.0, player.now, {series.of_gpu(slot, series.GPU_UTIL): 0.0 for slot in (0, 1)})
    figure = display_of(player.recorder.recording).frame().figure
    under, over = (trace["line"]["width"] for trace in figure["data"] if trace["name"].startswith("cuda"))
    assert under >= over + 2


@pytest.mark.parametrize(("in_training", "unit"), [(4, "samples"), (0, "steps")])
def test_examples_that_are_known_of_a_lesser_loader_only_give_no_rate(in_training, unit):
    player = Player()
    for name, batches, samples in (("train", 50, in_training), ("predict", 10, 4)):
        current = player.run.pass_began(replace(LOADER, name=name))
        for _ in range(batches):
            began = player.now
            player.batch(current, 0.1, samples)
            player.run.step(updates=1)
            player.recorder.add(began, player.now, {})
    figure = display_of(player.recorder.recording).frame().figure
    assert figure["data"][0]["name"] == f"{unit} a second"
    assert (player.summary()["samples_per_s"] is None) == (unit == "steps")


@pytest.mark.parametrize("has_loader", [False, True])
def test_the_empty_chart_of_waits_says_why(has_loader):
    player = Player()
    train(player, {"loader": 0.1} if has_loader else {})
    for _ in range(20):
        player.spend("forward", 0.1)
        player.run.step(updates=1)
    titles = display_of(player.recorder.recording).frame().figure["layout"]["annotations"]
    assert ("no loader was seen" in titles[1]["text"]) is not has_loader
