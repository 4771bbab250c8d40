import itertools
import random
import sys
import threading
import time

import pytest
import torch

import nbmonitor
from nbmonitor.line_profiler import frames, pace, profiler
from nbmonitor.line_profiler.pace import Interest, Pace, Schedule
from nbmonitor.line_profiler.thread_sampler import Arrival, arrival_after
from tests.support.timed_loops import turns
from tests.support.training import train

RUNS_SLOW_LINE, BLOCKS_IN_SLOW_LINE = (Interest.HIGH, False), (Interest.HIGH, True)
RUNS_MODEL, BLOCKS_IN_MODEL = (Interest.LOW, False), (Interest.LOW, True)
OFTEN, RARELY = pace.FASTEST_S, pace.FASTEST_WHILE_HEALTHY_S


def count_up():
    sum(number for number in range(500_000))


def sleep():
    time.sleep(0.03)


@pytest.mark.parametrize(
    ("step", "running_s", "blocked_s"),
    [
        ([RUNS_SLOW_LINE] * 3 + [BLOCKS_IN_MODEL], OFTEN, pace.RARER_IF_LINES_RUN * OFTEN),
        ([RUNS_SLOW_LINE] * 9 + [BLOCKS_IN_SLOW_LINE], OFTEN, OFTEN),
        ([BLOCKS_IN_SLOW_LINE, RUNS_MODEL], OFTEN, OFTEN),
        ([RUNS_MODEL, BLOCKS_IN_MODEL], RARELY, RARELY),
        ([RUNS_SLOW_LINE, RUNS_MODEL], OFTEN, pace.RARER * OFTEN),
    ],
)
def test_each_kind_of_time_is_sampled_often_only_where_a_slow_line_spends_it(step, running_s, blocked_s, monkeypatch):
    monkeypatch.setattr(pace.time, "monotonic", lambda: 0.0)
    young = Pace(0.0)
    for interest, was_blocked in itertools.islice(itertools.cycle(step), 100):
        young.saw(interest, OFTEN, was_blocked)
    blocked_share = sum(was_blocked for _, was_blocked in step) / len(step)
    assert (young.slot_s(), young.blocked_slot_s(blocked_share)) == (running_s, blocked_s)


@pytest.mark.parametrize("sampler", ["signal_cost", "thread_cost"])
@pytest.mark.parametrize(
    ("costs_ms", "slot_s"), [([0.5] * 9, OFTEN), ([3] * 9, 0.02), ([0.5, 0.5, 900, 0.5, 900], OFTEN)]
)
def test_costly_samples_are_taken_more_rarely_but_a_pause_changes_nothing(sampler, costs_ms, slot_s, monkeypatch):
    monkeypatch.setattr(pace.time, "monotonic", lambda: 0.0)
    young = Pace(0.0)
    for cost_ms in costs_ms:
        young.saw(Interest.HIGH, OFTEN, was_blocked=True)
        getattr(young, sampler).add(cost_ms / 1000)
    assert young.slot_s() == young.blocked_slot_s(1.0) == pytest.approx(slot_s)


@pytest.mark.slow
@pytest.mark.parametrize(("sampler", "work"), [("signal_cost", count_up), ("thread_cost", sleep)])
def test_both_samplers_report_what_a_deep_stack_costs(sampler, work):
    def under(depth):
        if depth:
            return under(depth - 1)
        for _ in turns(0.5):
            train([(torch.ones(1, 4), torch.zeros(1, dtype=torch.long))])
            work()
        return getattr(profiler.shared._pace, sampler).usual_s

    with nbmonitor.monitor(record=False):
        shallow_s, deep_s = under(0), under(700)
    assert deep_s > shallow_s > 0


def errors_of_shares(calls_s, chance):
    """A loop of long calls, each of which is sampled only as it ends, on a clock that counts the kernel's ticks."""
    schedule, now = Schedule(0.0, RARELY + chance.uniform(0, OFTEN)), 0.0
    errors_s = [0.0] * len(calls_s)
    for call, usual_s in list(enumerate(calls_s)) * 200:
        now += (took_s := usual_s * chance.gauss(1, 0.04))
        ticks_s = now // OFTEN * OFTEN
        errors_s[call] += (schedule.advance(ticks_s, OFTEN) if ticks_s >= schedule.due_at else 0.0) - took_s
    return [each / now for each in errors_s]


@pytest.mark.parametrize("calls_ms", [(5.3, 3.2, 3.8, 3.3, 7.0), (2.5, 3.5, 7.5), (4.5, 9.5, 3.0, 4.0)])
def test_no_loop_keeps_step_with_the_samples(calls_ms, monkeypatch):
    monkeypatch.setattr(pace, "_chance", random.Random(0))
    chance = random.Random(1)
    runs = [errors_of_shares([each / 1000 for each in calls_ms], chance) for _ in range(200)]
    biases = [sum(errors) / len(runs) for errors in zip(*runs, strict=True)]
    assert max(map(abs, biases)) < 0.005


def test_a_copy_of_the_stack_leaves_out_the_kernel(monkeypatch):
    def kernel():
        return cell()

    def cell():
        return frames.stack_from(sys._getframe()), frames.stack_of_thread(threading.get_ident())

    assert all(kernel.__code__ in [code for code, *_ in stack] for stack in kernel())
    monkeypatch.setattr(frames, "runs_cells", kernel.__code__)
    assert [stack[-1][0] for stack in kernel()] == [cell.__code__] * 2


@pytest.mark.parametrize(
    ("late_s", "gil_waits", "has_slept", "expected"),
    [
        pytest.param(0.0001, None, True, Arrival.ON_TIME, id="no count, and hardly late"),
        pytest.param(0.0001, 1, True, Arrival.AFTER_A_MOMENT, id="waited for the end of a short line"),
        pytest.param(0.02, 0, True, Arrival.ON_TIME, id="waited only for a core"),
        pytest.param(0.003, 1, True, Arrival.GIL_WAS_LET_GO, id="waited until the next call"),
        pytest.param(0.02, 1, True, Arrival.GIL_WAS_LET_GO, id="waited for a core, and then until the next call"),
        pytest.param(0.02, 0, False, Arrival.GIL_WAS_LET_GO, id="lost its core during the sample before"),
        pytest.param(0.006, 2, True, Arrival.GIL_WAS_TAKEN, id="asked for the GIL"),
        pytest.param(0.006, 2, False, Arrival.GIL_WAS_TAKEN, id="asked for it during the sample before"),
        pytest.param(0.006, None, True, Arrival.GIL_WAS_TAKEN, id="no count, and late enough"),
        pytest.param(0.003, None, True, Arrival.GIL_WAS_LET_GO, id="no count"),
    ],
)
def test_a_wait_for_a_core_is_not_taken_for_one_for_the_gil(late_s, gil_waits, has_slept, expected):
    assert arrival_after(late_s, gil_waits, has_slept) is expected
