import gc
import importlib.util
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import traceback

import pytest
import torch
from torch.optim import optimizer
from torch.utils.data import dataloader, sampler

from tests.support import PYTHONPATH, card, disturbance

SLOW_FOLDERS = ("browser", "commands", "contract", "gpu", "notebook", "ranks", "scenarios", "simulated", "waste")
IS_OLDEST_TORCH = torch.__version__ < "2.2"
PATIENCE = disturbance.Patience()

if importlib.util.find_spec("hypothesis"):  # tests/gpu runs without it
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
    settings.load_profile("seeded")
torch.set_num_threads(1)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored


def where_it_stands(thread):
    return thread.name + "".join(traceback.format_stack(sys._current_frames().get(thread.ident)))


def hooked_state():
    classes = (dataloader._BaseDataLoaderIter, dataloader._MultiProcessingDataLoaderIter)
    return {
        "methods": [{name: value for name, value in vars(each).items() if callable(value)} for each in classes],
        "worker loop": torch.utils.data._utils.worker._worker_loop,
        "module calls": vars(torch.nn.Module)["_compiled_call_impl"],
        "backward passes": torch.autograd._tensor_or_tensors_to_tuple,
        "optimizer hooks": list(optimizer._global_optimizer_post_hooks.values()),
        "samplers": [vars(sampler.SequentialSampler)["__iter__"], vars(sampler.RandomSampler)["num_samples"]],
        "signal functions": [signal.set_wakeup_fd, signal._signal.signal, signal._signal.pthread_sigmask],
        "finders": [finder for finder in sys.meta_path if type(finder).__module__.startswith("nbmonitor")],
        "threads": [where_it_stands(each) for each in threading.enumerate() if each.name.startswith("nbmonitor")],
        "signal": signal.getsignal(signal.SIGURG),
    }


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("alone") or item.get_closest_marker("long") or item.path.parent.name in SLOW_FOLDERS:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test that runs alone starts on a quiet machine, and if it fails, says whether that lasted."""
    if not item.get_closest_marker("alone"):
        return (yield)
    late_s, stolen_s = PATIENCE.wait_for_quiet(), disturbance.stolen_s()
    try:
        return (yield)
    except Exception:
        report = (
            f"The machine woke {late_s * 1e3:.2f} ms late before this test, and {disturbance.waking_late_s() * 1e3:.2f}"
            f" ms after it. Its cores were taken away for {disturbance.stolen_s() - stolen_s:.2f} s."
        )
        item.add_report_section("call", "stderr", report)
        raise


@pytest.fixture(autouse=True)
def leaves_nothing_behind(tmp_path, monkeypatch):
    """Runs each test in its own folder, and fails any that leaves a hook or a thread."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", PYTHONPATH)
    for name in ("KAGGLE_KERNEL_RUN_TYPE", "COLAB_RELEASE_TAG", "COLAB_GPU", "NBMONITOR_DIR"):
        monkeypatch.delenv(name, raising=False)
    before = hooked_state()
    yield
    if multiprocessing.active_children():  # a loader in a cycle would stall a later test's thread for 5 s a worker
        gc.collect()
    for thread in threading.enumerate():  # any thread may be the one that collects a loader, and waits for its workers
        if thread.name.startswith("nbmonitor") and "in __del__" in where_it_stands(thread):
            thread.join(15)
    assert (after := hooked_state()) == before, "\n".join(after["threads"])
    if "torch._dynamo" in sys.modules and torch._dynamo.convert_frame.input_codes.seen:
        torch.compiler.reset()
    for kind in optimizer.Optimizer.__subclasses__() if IS_OLDEST_TORCH else ():
        if kind.step.__code__.co_name != "wrapper":  # its compiler takes all hooks off the optimizers, for good
            vars(kind.step).pop("hooked", None)


@pytest.fixture(autouse=True)
def no_real_gpu(request, monkeypatch):
    """Outside tests/gpu, verdicts must not depend on whether this machine has a GPU."""
    if request.path.parent.name != "gpu":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(autouse=True)
def other_tests_are_no_other_programs(request, monkeypatch):
    if not request.node.get_closest_marker("alone"):
        monkeypatch.setattr("nbmonitor.host.readings._idle_s", lambda: None)
        monkeypatch.setenv("BESIDE_OTHER_TESTS", "1")


@pytest.fixture(autouse=True)
def earlier_objects_cause_no_pause(request):
    """A full collection of all that this process has imported can take over a second, as long as many a test's run."""
    if not request.node.get_closest_marker("slow"):
        yield
        return
    gc.freeze()
    yield
    gc.collect()  # or the next test would freeze this one's garbage
    gc.unfreeze()


@pytest.fixture
def python():
    def run(*arguments, check=True, timeout=120, **options):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=timeout, **options
        )
        assert done.returncode == 0 or not check, done.stderr
        return done

    return run


@pytest.fixture
def needs():
    def check(*libraries):
        if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{missing[0]} is not installed")

    return check


@pytest.fixture
def nvml(tmp_path, monkeypatch):
    """The driver of two idle cards, here and in subprocesses. Call it to set its other answers."""
    import pynvml

    state = tmp_path / "nvml-state"
    monkeypatch.setenv("NVML_STATE", str(state))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{card.library_folder()}:{os.environ.get('LD_LIBRARY_PATH', '')}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    # This process read its library path at start, so it is handed the library that it would have found.
    monkeypatch.setattr(pynvml, "nvmlLib", card.library())

    def set_answers(**values):
        with state.open("a") as file:
            file.write("".join(f"{key} {value}\n" for key, value in values.items()))

    return set_answers


@pytest.fixture
def gpu(nvml):
    """One simulated card, which torch can use."""
    if IS_OLDEST_TORCH:
        pytest.skip("the simulated card needs a later torch")
    with card.cards(1) as cards:
        yield cards


@pytest.fixture
def two_gpus(nvml):
    with card.cards(2) as cards:
        yield cards


@pytest.fixture
def gpu_in_subprocesses(monkeypatch):
    for name, value in card.environment().items():
        monkeypatch.setenv(name, value)
