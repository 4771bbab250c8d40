"""Each program prints the same with and without nbmonitor, while its lines are sampled as fast as they ever are."""

import json
import os
import signal
import threading
import time

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader

import nbmonitor
from nbmonitor.faults import Faults
from nbmonitor.line_profiler import signal_safety
from tests.support.training import Net, Rows, sgd, train

pytestmark = pytest.mark.slow


@pytest.fixture
def compare(python, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # its threads would take a signal that the program has blocked

    def run(program, *arguments, plain=None):
        """`plain` is what the program prints by itself, where that is known."""
        module = ("-m", f"tests.harmless.programs.{program}", *arguments)
        plain = plain or python(*module).stdout
        watched = python("-m", "nbmonitor", "run", "--json", "seen.json", *module)
        assert watched.stdout == plain
        assert "switched off" not in watched.stderr
        summary = json.loads((tmp_path / "seen.json").read_text())
        assert summary["runs"][0]["lines"]  # so it was sampled
        return plain, [note for note in summary["notes"] if note.startswith("Lines that wait")]

    return run


@pytest.mark.parametrize("workers", [0, 1])
def test_blocking_calls_and_their_time_outs(compare, workers):
    assert compare("system_calls", workers, plain="{'(-1, 11) 0 0'}\n0 failures in 100,000 calls\n")[1] == []


@pytest.mark.parametrize("workers", [0, 1])
def test_writes_to_a_pipe(compare, workers):
    assert compare("pipes", workers, plain="100000000 bytes arrived\n{500000}\n")[1] == []


@pytest.mark.skipif(os.geteuid() != 0 or not os.path.exists("/dev/fuse"), reason="mounting needs root and /dev/fuse")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_mount_that_honours_interrupts(compare, workers):
    assert compare("mounted_drive", workers, plain="0 missing of 50\n0 missing of 100000\n")[1] == []


@pytest.mark.parametrize(
    ("way", "reason"),
    [
        ("asyncio_handler", "wake-up descriptor"),
        ("wakeup_descriptor", "wake-up descriptor"),
        ("wakeup_descriptor_set_from_c", "wake-up descriptor"),
        ("sigurg_handler", "another handler"),
        ("handlers_set_anew", None),
        ("all_signals_blocked", "blocks signals"),
        ("termination_deferred", None),
        ("own_timers", None),
    ],
)
def test_the_programs_own_use_of_signals(compare, way, reason):
    _, notes = compare("own_signals", way)
    assert [reason in note for note in notes] == [True] * bool(reason)


def test_the_lifetime_of_variables_and_the_interpreters_settings(compare):
    assert compare("interpreter")[0].startswith("0 0\nTrue ")


def test_the_programs_own_parsing_and_its_warnings(compare):
    compare("parsing", plain="0 20\n")


def test_jax_is_not_asked_from_inside_its_own_code(compare, needs, monkeypatch):
    needs("jax")
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    compare("jax_and_the_collector", plain="200.0\n")


@pytest.mark.parametrize(
    ("release", "version", "machine", "danger"),
    [
        ("6.6.56+", "#1 SMP PREEMPT_DYNAMIC", "x86_64", None),
        ("5.15.0-91-generic", "#101-Ubuntu SMP", "x86_64", None),
        ("5.15.0-91-generic", "#101-Ubuntu SMP", "aarch64", "this kernel"),
        ("4.18.0-553.el8.x86_64", "#1 SMP", "x86_64", "this kernel"),
        ("6.8.0", "#1 SMP", "ppc64le", "this kernel"),
        ("6.8.0", "#1 SMP Sun Jan 10 15:06:54 PST 2016", "x86_64", "gVisor"),
    ],
)
def test_which_kernels_get_a_signal(monkeypatch, release, version, machine, danger):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "host", release, version, machine)))
    with nbmonitor.monitor():
        train(DataLoader(Rows(3)))
        assert (signal.getsignal(signal.SIGURG) is signal.SIG_DFL) == bool(danger)
    assert (danger or "") in (signal_safety.danger_of_system() or "")


def test_a_handler_that_a_c_library_installed_stays(python):
    program = """
import ctypes, signal, nbmonitor
from tests.support.training import *
libc = ctypes.CDLL(None)
libc.signal.restype = ctypes.c_void_p
libc.signal(signal.SIGURG, libc.getpid)
with nbmonitor.monitor():
    starved(0.2)
print(libc.signal(signal.SIGURG, None) == ctypes.cast(libc.getpid, ctypes.c_void_p).value)
"""
    assert python("-c", program).stdout == "True\n"


def test_with_sigpipe_fatal_workers_outlive_the_monitor(python):
    program = """
import signal, time, nbmonitor
from tests.support.training import *
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
loader = DataLoader(Rows(30, 0.02), num_workers=1, persistent_workers=True)
with nbmonitor.monitor():
    train(loader)
print(len(list(loader)), len(list(loader)))
"""
    assert python("-c", program).stdout == "30 30\n"


def test_with_sigpipe_fatal_and_nobody_reading_the_verdict_the_exit_code_stays(python, tmp_path):
    (tmp_path / "job.py").write_text("""
import os, signal
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
reader, writer = os.pipe()
os.dup2(writer, 2)
os.close(reader)
""")
    assert python("-m", "nbmonitor", "run", "job.py", check=False).returncode == 0


def test_a_monitor_starts_and_stops_in_the_middle_of_another_threads_step():
    def start_or_stop(*_):
        thread = threading.Thread(target=monitor.stop if nbmonitor.current() else monitor.start)
        thread.start()
        thread.join()

    monitor, calls = nbmonitor.monitor(), []
    hooks = [register_optimizer_step_post_hook(hook) for hook in (start_or_stop, lambda *_: calls.append(1))]
    try:
        train(DataLoader(Rows(6)))
    finally:
        for hook in hooks:
            hook.remove()
    assert len(calls) == 6


def test_monitors_that_overlap_for_ever_do_not_pile_up():
    earlier, model = nbmonitor.monitor(record=False), Net()
    earlier.start()
    for _ in range(600):
        later = nbmonitor.monitor(record=False)
        later.start()
        earlier.stop()
        earlier = later
    train(DataLoader(Rows(3)), model, optimizer=sgd(model))
    earlier.stop()
    assert earlier.summary().runs[0].loaders[0].batches == 3


class Alarm:
    """A handler that is no function, and has removed itself by the time that its error is seen."""

    def __call__(self, number, frame):
        signal.signal(number, signal.SIG_IGN)
        raise ValueError("too slow")


def test_an_alarm_arrives_whatever_its_handler():
    before, faults = signal.signal(signal.SIGALRM, Alarm()), Faults()
    try:
        with pytest.raises(ValueError, match="too slow"):
            faults.attempt("waiting", lambda: signal.raise_signal(signal.SIGALRM))
    finally:
        signal.signal(signal.SIGALRM, before)
    assert faults.off == {}


@pytest.mark.parametrize("place", ["host.stopwatch.os.open", "host.stopwatch.stop"])
def test_an_alarm_that_rings_in_our_part_of_a_worker_arrives(monkeypatch, place):
    def ring(*_):
        signal.signal(signal.SIGALRM, Alarm())
        signal.raise_signal(signal.SIGALRM)

    def start(worker):
        monkeypatch.setattr(f"nbmonitor.{place}", ring)
        time.sleep(0.01)

    with nbmonitor.monitor(), pytest.raises(ValueError, match="too slow"):
        next(iter(DataLoader(range(4), num_workers=1, collate_fn=sum, worker_init_fn=start)))
