"""Python runs this as it starts, where this folder is on PYTHONPATH."""

import contextlib
import gc
import os
import sys
from importlib.machinery import PathFinder


class WithoutIdleCores:
    """Tests that run side by side would take each other for other programs that hold the cores."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name != "nbmonitor.host.readings":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: execute(module) or setattr(module, "_idle_s", lambda: None)
        return spec


class WithFrozenLibraries:
    """Collecting what these libraries make as they are imported takes half of a short process's time."""

    NAMES = ("torch", "torch._dynamo", "tensorflow", "jax", "keras", "pandas", "sklearn", "ipykernel.kernelapp")

    @classmethod
    def find_spec(cls, name, path, target=None):
        if name not in cls.NAMES or (spec := PathFinder.find_spec(name, path)) is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def exec_module(module):
            was_on = gc.isenabled()
            gc.disable()
            try:
                execute(module)
            finally:
                gc.freeze()
                if was_on:
                    gc.enable()

        spec.loader.exec_module = exec_module
        return spec


if os.environ.get("BESIDE_OTHER_TESTS"):
    sys.meta_path[:0] = [WithoutIdleCores, WithFrozenLibraries]

if count := os.environ.get("SIMULATED_CARDS"):
    from tests.support import card

    for_good = contextlib.ExitStack()
    for_good.enter_context(card.cards(int(count)))
