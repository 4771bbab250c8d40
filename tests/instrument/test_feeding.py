"""A sample is taken at each call of `slow` and of `model`, in loops as people write them."""

import runpy
import sys
import time
from pathlib import Path

import pytest

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.feeding import FeedingLines, calls_around
from nbmonitor.line_profiler.frames import stack_from
from nbmonitor.line_profiler.stack_sample import interpret
from nbmonitor.recording.run_recorder import RunRecorder

HELPERS = """
def get_batch():
    return slow()
def batches():
    for _ in range(3):
        yield slow()
def step(x=None):
    return model(x)
def step_and_log(x):
    loss = model(x)
    slow()
"""


def judged(loop, kind="host"):
    run = RunRecorder("loop", time.perf_counter)
    feeding, model_calls = FeedingLines(run), {}

    def slow(*_):
        sample = interpret(stack_from(sys._getframe(1)))
        feeding.saw(source_lines.key_of(run, sample.position, kind), sample)

    def model(*_):
        model_calls.update(calls_around(sys._getframe(1)))

    (path := Path("loop.py").absolute()).write_text(HELPERS + loop)
    runpy.run_path(str(path), {"slow": slow, "model": model})
    feeding.read_source(model_calls)
    (line,) = run.source_lines.values()
    return line


@pytest.mark.parametrize(
    ("loop", "feeds"),
    [
        ("for x in batches(): step(x)", True),
        ("losses = [step(x) for x in batches()]", True),
        ("for _ in range(3):\n    step(get_batch())", True),
        ("for _ in range(3):\n    model(slow())", True),
        ("for _ in range(3):\n    model(\n        get_batch(),\n    )", True),
        ("for _ in range(3):\n    x = slow()\n    y = model(x); str(y)", True),
        ("for x in range(3):\n    slow(model(x))", False),
        ("slow([step(x) for x in range(3)]), slow(), slow()", False),
        ("for x in range(3):\n    slow(); step(x)", False),
        ("for x in range(3):\n    slow()\n    step(x)", False),
        ("for x in range(3):\n    print({'metric': slow(), 'loss': step(x)})", False),
        ("for _ in range(3):\n    str(_); model(slow()); str(_)", True),
        ("for x in range(3):\n    for _ in batches(): pass\n    step(x)", False),
        ("for x in range(3): step_and_log(x)", False),
        ("for x in range(3): step(step_and_log(x))", False),
    ],
)
def test_whether_the_slow_line_is_loading(loop, feeds):
    assert judged(loop).feeds_model is feeds


@pytest.mark.parametrize(
    ("loop", "kind"),
    [
        ("for _ in range(3):\n    x = slow()\n    step(x)", "cpu-tensors"),
        ("losses = [step(slow()) for _ in range(3)]", "cpu-tensors"),
        ("for _ in range(3):\n    x = [slow() for _ in range(3)]\n    step(x)", "host"),
        ("for _ in range(3):\n    x = []\n    for _ in range(3):\n        x += [get_batch()]\n    step(x)", "host"),
    ],
)
def test_tensors_that_are_taken_one_by_one_are_not_to_be_moved_to_the_gpu(loop, kind):
    assert judged(loop, "cpu-tensors").kind == kind
