"""Notices each call of a module, without a hook.

`Module.__call__` first reads `_compiled_call_impl`, which is None on the class. While someone listens, a
descriptor stands there, tells them, and gives None. A global forward hook would slow every layer and make
torch.compile warn, and a hook on the model would be pickled with it and switch off its fast paths.
"""

from __future__ import annotations

from collections.abc import Callable

from torch.nn import Module

from nbmonitor.frameworks.pytorch.compiling import uncompiled

ATTRIBUTE = "_compiled_call_impl"
Listener = Callable[[Module], None]

_listeners: tuple[Listener, ...] = ()


class _Tripwire:
    @uncompiled
    def __get__(self, module: Module | None, owner: type | None = None) -> None:
        if module is not None:
            for listener in _listeners:
                listener(module)


def listen(listener: Listener, on: bool) -> None:
    global _listeners
    if on == (listener in _listeners):
        return
    if not isinstance(vars(Module)[ATTRIBUTE], _Tripwire | None):
        raise TypeError(f"Module.{ATTRIBUTE} is already in use")
    _listeners = (*_listeners, listener) if on else tuple(each for each in _listeners if each != listener)
    setattr(Module, ATTRIBUTE, _Tripwire() if _listeners else None)
