"""What does leaving nbmonitor on cost? Run: python -m benchmarks.overhead [PART ...]

The peers in the `step` part need `pip install traceml-ai`, which talks to its own process on loopback.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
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
TRAINING = "from benchmarks.steps import Job\njob = Job('20ms')"


def spread(values, unit):
    low, middle, high = statistics.quantiles(values, n=4)
    return f"{middle:.3g} {unit} (quartiles {low:.3g} to {high:.3g})"


@contextlib.contextmanager
def traceml_turns(size):
    """TraceML cannot be switched off again, so it has a process of its own, which waits for its turn."""
    for name in ("turns", "answers"):
        Path(name).unlink(missing_ok=True)
        os.mkfifo(name)
    command = [Path(sys.executable).with_name("traceml"), "run", STEPS, "--args", size]
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        open("turns", "w", buffering=1) as turns,
        open("answers") as answers,
    ):
        yield lambda: print(file=turns) or float(answers.readline())


def step():
    for size, rounds, settle_s in (("100us", 50, 0.7), ("20ms", 5, 10.0)):
        job = Job(size)

        def under(tool, settle_s, job=job):
            with tool():
                return job.cpu_us_a_step(settle_s=settle_s)

        tools = {
            "nbmonitor": partial(under, nbmonitor.monitor, settle_s),
            "torch.profiler": partial(under, torch.profiler.profile, 0.005),
        }
        with contextlib.ExitStack() as stack:
            if importlib.util.find_spec("traceml_ai"):
                tools["TraceML"] = stack.enter_context(traceml_turns(size))
            bare, added = [], {name: [] for name in tools}
            for _ in range(rounds):
                for name, measure in tools.items():
                    watched = measure()
                    bare.append(job.cpu_us_a_step())
                    added[name].append(watched - bare[-1])
        print(f"CPU time of the training thread, for the {size} step. Bare: {spread(bare, 'µs')}. Added by:")
        for name, values in added.items():
            print(f"  {name:<16}{spread(values, 'µs')}")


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
