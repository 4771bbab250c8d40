"""Runs a scenario in a process of its own, so that none inherits another's threads, caches or garbage."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import torch

import nbmonitor
from tests.scenarios import scenarios

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload([__name__, "torch._dynamo", *(module.__name__ for module in scenarios().values())])


def _train(name, watched, fixed, settings):
    scenario = scenarios()[name]
    multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(scenario.EXPECT.threads)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        training = scenario.prepare(fixed, **settings)
        began = time.perf_counter()
        if watched:
            with nbmonitor.monitor() as monitor:
                while time.perf_counter() - began < 1.3:  # on a fast machine, once is too short for a verdict
                    training()
            return monitor._engine.recording()
        training()
        return time.perf_counter() - began


def _apart(*arguments):
    with ProcessPoolExecutor(1, CONTEXT) as pool:
        return pool.submit(_train, *arguments).result()


def recording_of(name, fixed=False):
    return _apart(name, True, fixed, {})


def seconds_of(name, fixed=False, **settings):
    """With no monitor."""
    return _apart(name, False, fixed, settings)


def mistakes(run, expect):
    """How a run's summary differs from the right answer, by kind of mistake."""
    alarms = [finding for finding in run.findings if finding.severity != "info"]
    codes = [finding.code for finding in run.findings]
    lines = [finding.title for finding in run.findings if finding.code == "slow-line"]
    checks = {
        "verdict": run.verdict == expect.verdict,
        "first": (alarms[0].code if alarms else None) == expect.first,
        "line": not expect.line or (bool(lines) and expect.line in lines[0]),
        "beside": set(expect.beside) <= set(codes) and not set(expect.never) & set(codes),
    }
    return [kind for kind, right in checks.items() if not right]
