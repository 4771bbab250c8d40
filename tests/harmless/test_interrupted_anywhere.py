"""An interrupt can arrive as any function begins and after any built-in one. Here it arrives at each such place."""

import contextlib
import inspect
import os
import sys
from pathlib import Path

import pytest
import torch
from IPython.core.interactiveshell import InteractiveShell
from torch.utils.data import DataLoader
from traitlets.config import Config

import nbmonitor
from nbmonitor.instrument import watching
from nbmonitor.monitoring import running
from tests.conftest import hooked_state
from tests.support.training import Net, Rows, sgd, train

pytestmark = pytest.mark.slow

PACKAGE = str(Path(nbmonitor.__file__).parent)
STEPS = 9  # by then, the hooks of a run's first steps have been taken away


def interrupted_at_a_new_place(tried, action, *args, **kwargs):
    """No context manager, since a sample could then be interrupted as the block ends, outside what catches that."""

    def profile(frame, event, _):
        code = frame.f_code
        place = (code.co_filename, frame.f_lineno, frame.f_lasti, event)
        # Python drops what a generator raises as it is closed.
        is_ours = code.co_filename.startswith(PACKAGE) and not code.co_flags & inspect.CO_GENERATOR
        if event in ("call", "c_return") and is_ours and place not in tried:
            tried.append(place)
            raise KeyboardInterrupt

    with torch.enable_grad(), contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(profile)
        try:
            action(*args, **kwargs)
        finally:
            sys.setprofile(None)


def until_no_place_is_new(tried):
    known = -1
    while len(tried) > known:
        known = len(tried)
        yield


def files_of(tried):
    return {Path(file).name for file, *_ in tried}


def all_state():
    return hooked_state(), list(running), list(watching.contexts), os.environ.get("NBMONITOR_PARENT")


def test_the_next_training_is_counted_and_no_hook_stays_behind():
    tried, before = [], hooked_state()
    for _ in until_no_place_is_new(tried):
        model = Net()
        optimizer = sgd(model)
        with nbmonitor.monitor(record=False) as monitor:
            interrupted_at_a_new_place(tried, train, DataLoader(Rows(STEPS)), model, optimizer=optimizer)
            run = monitor._engine.recorder.run
            earlier = run.updates
            train(DataLoader(Rows(STEPS)), model, optimizer=optimizer)
        assert (run.updates - earlier, monitor._engine.faults.off, hooked_state()) == (STEPS, {}, before), tried[-1]
    assert {"patches.py", "forwards.py", "steps.py"} <= files_of(tried)


def test_a_stop_that_has_begun_leaves_nothing():
    tried, before = [], all_state()
    for _ in until_no_place_is_new(tried):
        monitor = nbmonitor.monitor(record=False)
        monitor.start()
        train(DataLoader(Rows(2)))
        interrupted_at_a_new_place(tried, monitor.stop)
        if monitor in running:  # it came before `stop` had begun
            monitor.stop()
        assert all_state() == before, tried[-1]
    assert {"patches.py", "installer.py", "poller.py", "journal.py"} <= files_of(tried)


@pytest.mark.filterwarnings("ignore:unclosed file")  # Python closes one that a `with` had not yet entered
def test_loading_and_unloading_can_be_run_again():
    def state():
        return all_state(), len(shell.configurables), {k: len(v) for k, v in shell.events.callbacks.items()}

    shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}))
    shell.restore_sys_module_state()
    extensions, tried, before = shell.extension_manager, [], state()
    for _ in until_no_place_is_new(tried):
        interrupted_at_a_new_place(tried, extensions.load_extension, "nbmonitor")
        assert extensions.loaded or state() == before, tried[-1]
        extensions.load_extension("nbmonitor")
        train(DataLoader(Rows(2)))
        assert [(each._engine.recorder.run.updates, each._engine.faults.off) for each in running] == [(2, {})]
        interrupted_at_a_new_place(tried, extensions.unload_extension, "nbmonitor")
        extensions.unload_extension("nbmonitor")
        assert (state(), shell.find_line_magic("nbmonitor")) == (before, None), tried[-2:]
    assert {"magics.py", "session.py", "installer.py", "cgroup.py"} <= files_of(tried)
