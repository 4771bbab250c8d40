"""What does leaving nbmonitor on cost? Run: python -m benchmarks.overhead [PART ...]

The peers in the `step` part need `pip install traceml-ai`, which talks to its own process on loopback.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import operator
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from jupyter_client.manager import start_new_kernel

import nbmonitor
from benchmarks.steps import Job
from nbmonitor.views import dashboard, snapshot
from nbmonitor.views.scene import Director
from tests.support.kernel import LOAD, execute
from tests.support.long_run import LongRun

STEPS = Path(__file__).with_name("steps.py")
SETTLE_S, TIMED_S, BLOCKS = 20, 35, 9
TRAINING = "from benchmarks.steps import Job\njob = Job('20ms')"


def spread(values, unit):
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:.3g} {unit} (quartiles {low:.3g} to {high:.3g})"


def _take_turns(job, tool):
    with nbmonitor.monitor() if tool == "nbmonitor" else contextlib.nullcontext():
        job.take_turns(tool, torch.profiler.profile if tool == "torch.profiler" else contextlib.nullcontext)


@contextlib.contextmanager
def turns_of(job, tool):
    """A process for each tool, forked from one warm parent so that they differ in nothing else."""
    for pipe in ("turns", "answers"):
        Path(f"{tool}.{pipe}").unlink(missing_ok=True)
        os.mkfifo(f"{tool}.{pipe}")
    if tool == "TraceML":
        command = [Path(sys.executable).with_name("traceml"), "run", STEPS, "--args", job.size]
        end = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).wait
    else:
        child = multiprocessing.get_context("fork").Process(target=_take_turns, args=(job, tool))
        child.start()
        end = child.join
    with open(f"{tool}.turns", "w", buffering=1) as turns, open(f"{tool}.answers") as answers:
        yield lambda: print(file=turns) or float(answers.readline())
    end()


def step():
    """The tools take short turns, so a machine that changes speed changes it for all of them."""
    tools = ["bare", "bare again", "nbmonitor", "torch.profiler"]
    tools += ["TraceML"] * bool(importlib.util.find_spec("traceml_ai"))
    for size in ("100us", "20ms"):
        job, rounds, order = Job(size), [], random.Random(0)
        job.train_for(0.5)
        with contextlib.ExitStack() as stack:
            turns = {tool: stack.enter_context(turns_of(job, tool)) for tool in tools}
            began = time.monotonic()
            while (age_s := time.monotonic() - began) < SETTLE_S + TIMED_S:
                answers = {tool: turns[tool]() for tool in order.sample(tools, len(tools))}
                rounds += [answers] * (age_s >= SETTLE_S)
        # Means within a block, so that a cost which comes only now and then still counts.
        blocks = [rounds[start::BLOCKS] for start in range(BLOCKS)]
        means = {tool: [statistics.fmean(each[tool] for each in block) for block in blocks] for tool in tools}
        print(f"CPU time of the training thread, for the {size} step. Bare: {spread(means['bare'], 'µs')}. Added by:")
        for tool in tools[1:]:
            print(f"  {tool:<16}{spread(list(map(operator.sub, means[tool], means['bare'])), 'µs')}")


def other_threads_s(process):
    """From the scheduler's nanosecond counts: psutil's are too coarse for a thousandth of a core."""
    tasks = (task for task in Path(f"/proc/{process.pid}/task").iterdir() if task.name != str(process.pid))
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def kernel():
    """A real kernel with a client attached, so that every frame is built and sent."""
    shares = {}
    for loaded in (False, True):
        manager, client = start_new_kernel(stderr=subprocess.DEVNULL)
        process, frames = psutil.Process(manager.provisioner.pid), []

        def run(cell, client=client, frames=frames):
            client.execute_interactive(cell, allow_stdin=True, output_hook=frames.append)

        def share_during(action, process=process):
            began, used_s = time.monotonic(), other_threads_s(process)
            action()
            return 100 * (other_threads_s(process) - used_s) / (time.monotonic() - began)

        run(LOAD * loaded)
        run(TRAINING)
        busy = share_during(lambda run=run: run("job.train_for(60)"))
        time.sleep(5)
        shares[loaded] = (busy, share_during(lambda: time.sleep(20)))
        idle_messages = int(client.iopub_channel.msg_ready())
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    print(f"Background threads in a kernel, at 20 ms steps: {shares[True][0] - shares[False][0]:.2f}% of a core")
    print(f"While no cell runs: {shares[True][1] - shares[False][1]:.3f}% of a core, {idle_messages} messages")


def loading():
    for label, before in (("in a fresh kernel", ""), ("after importing torch", "import torch")):
        first_s, whole_s = [], []
        for _ in range(5):
            manager, client = start_new_kernel(stderr=subprocess.DEVNULL)
            client.execute_interactive(before)
            began, arrivals = time.monotonic(), []
            client.execute_interactive(
                LOAD,
                allow_stdin=True,
                output_hook=lambda message, at=arrivals: (
                    "nbm-frame" in str(message["content"])[:400] and at.append(time.monotonic())
                ),
            )
            first_s.append(arrivals[0] - began)
            whole_s.append(time.monotonic() - began)
            client.stop_channels()
            manager.shutdown_kernel(now=True)
        print(f"%load_ext {label}: first frame {spread(first_s, 's')}, whole cell {spread(whole_s, 's')}")


def _long_run():
    process, job, director = psutil.Process(), LongRun(), Director()
    before, largest = process.memory_info().rss, 0
    for hour in range(1, 121):
        job.poll_s = 0.5 if hour <= 12 else 10.0  # or this would take a quarter of an hour
        job.train(3600)
        recording = job.recorder.recording()
        largest = max(
            largest, sum(len(part.encode()) for part in dashboard.frame("id", director.scene(recording, ()), "live"))
        )
        if hour in (12, 120):
            print(f"Memory added by {hour} simulated hours: {(process.memory_info().rss - before) / 1e6:.1f} MB")
    print(f"Largest frame: {largest / 1000:.1f} KB; snapshot: {len(snapshot.page(recording).encode()) / 1e6:.2f} MB")


def memory():
    child = multiprocessing.get_context("spawn").Process(target=_long_run)
    child.start()
    child.join()
    measure = "import psutil; print(psutil.Process().memory_info().rss)"
    sizes = {}
    for first in ("", LOAD):
        cells = execute([first, TRAINING, "job.train_for(10)", measure])
        sizes[first] = (int(cells[-1].outputs[0].text), len(json.dumps(cells)))
    print(f"Memory added to a kernel by loading and training: {(sizes[LOAD][0] - sizes[''][0]) / 1e6:.1f} MB")
    print(f"Added to a notebook saved by a batch run: {(sizes[LOAD][1] - sizes[''][1]) / 1e6:.2f} MB")


def main():
    parts = {part.__name__: part for part in (step, kernel, loading, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    chosen = parser.parse_args().parts or parts
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in chosen:
            parts[name]()


if __name__ == "__main__":
    main()
