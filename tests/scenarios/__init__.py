"""Small real training scripts, each with its fix and the answer that nbmonitor should give.

`prepare(fixed, **loader_settings)` does a script's set-up and returns its training, so that only that is timed.
"""

import importlib
import pkgutil
from dataclasses import dataclass


@dataclass(frozen=True)
class Expect:
    verdict: str
    first: str | None = None  # the code of the first finding; None for a healthy run
    line: str | None = None  # part of the line that slow-line names
    beside: tuple[str, ...] = ()
    never: tuple[str, ...] = ()
    threads: int = 1  # torch's, in the training process


def scenarios():
    names = (module.name for module in pkgutil.iter_modules(__path__))
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names if not name.startswith("test_")}
    return {name: module for name, module in modules.items() if hasattr(module, "EXPECT")}
