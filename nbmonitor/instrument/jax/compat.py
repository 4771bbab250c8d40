"""Every private name of JAX, and of Keras on JAX, that nbmonitor uses. It imports neither."""

from __future__ import annotations

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

from nbmonitor import jax_version
from nbmonitor.instrument.private_names import PrivateName
from nbmonitor.line_profiler.names import variables

# The parts, as a note names them.
CALLS = "following jax.jit"
COMPILING = "timing JAX's compiler"
GRADIENTS = "counting JAX's gradients outside jax.jit"
KERAS = "timing the batches of Keras on JAX"


def _has_hook_setting() -> bool:
    return not jax_version.is_before(sys.modules["jax"].__version__, "0.8.0")


AFTER_FAST_CALL = PrivateName(CALLS, "jax._src.api:_post_hook_state", _has_hook_setting)
NOT_SET = PrivateName(CALLS, "jax._src.api:config_ext.unset", _has_hook_setting)
AFTER_SLOW_CALL = PrivateName(CALLS, "jax._src.pjit:_get_fastpath_data")
ARRAY = PrivateName(CALLS, "jax._src.array:ArrayImpl")
CHECKS_LOSS = PrivateName(GRADIENTS, "jax._src.api:_check_scalar")  # once in each call of `jax.grad`
# The lists themselves, since a listener can be removed through a public function only from JAX 0.8.2 on.
ON_BEGINNING = PrivateName(COMPILING, "jax._src.monitoring:_scalar_listeners")
ON_ENDING = PrivateName(COMPILING, "jax._src.monitoring:_event_duration_secs_listeners")
KERAS_BATCHES = PrivateName(KERAS, "keras.src.backend.jax.trainer:JAXEpochIterator._get_iterator")

COMPILER_EVENTS = "/jax/core/compile/"
FIRST_COMPILER_EVENT = "/jax/core/compile/jaxpr_trace_duration"
LAST_COMPILER_EVENT = "/jax/core/compile/backend_compile_duration"
DATALOADER_ADAPTER, TF_DATA_ADAPTER = "TorchDataLoaderAdapter", "TFDatasetAdapter"


class HookSlot(NamedTuple):
    hook: Any
    put: Callable[[Any], None]


def hook_slots() -> list[HookSlot]:
    """Where JAX keeps the function that it calls after a fast call. The first one is in force on this thread."""
    if _has_hook_setting():
        setting = AFTER_FAST_CALL.get()
        own, shared = (
            HookSlot(setting.get_local(), setting.set_local),
            HookSlot(setting.get_global(), setting.set_global),
        )
        return [shared] if own.hook is NOT_SET.get() else [own, shared]
    jit = sys.modules["jax._src.api"].jax_jit
    states = (jit.thread_local_state(), jit.global_state())
    own, shared = (HookSlot(state.post_hook, partial(setattr, state, "post_hook")) for state in states)
    return [shared] if own.hook is None else [own, shared]


def function_of(jitted: Any) -> Any:
    """As it was given to `jax.jit`."""
    return getattr(jitted, "_fun", jitted)


def is_pmapped(function: Any) -> bool:
    """From JAX 0.8 on, `pmap` jits a function of its own around the user's."""
    return getattr(function, "__module__", None) in ("jax._src.pmap", "jax._src.linear_util")


def function_under_pmap(function: Any) -> Any:
    """As it was given to `pmap`. Any other function is returned as it is."""
    if not is_pmapped(function):
        return function
    held = inspect.getclosurevars(inspect.unwrap(function)).nonlocals.get("fun", function)
    return held if callable(held) else getattr(held, "f", function)  # JAX 0.10 keeps it in a `WrappedFun`


def calls_compiled_ahead(frame: FrameType) -> bool:
    """Whether that is the call of a result of `.lower().compile()`, which has lost its Python function."""
    return frame.f_globals.get("__name__") == "jax._src.stages"


def slow_call(caller: FrameType, arguments: tuple[Any, ...]) -> tuple[Any, Any, Any] | None:
    """From a call of `AFTER_SLOW_CALL`: the function, its inputs and its outputs. None if it was only traced."""
    executable, _, inputs, outputs = arguments[:4]
    return None if executable is None else (variables(caller).get("fun"), inputs, outputs)


def keras_methods(frame: FrameType) -> set[str]:
    """Those of Keras's trainer that are under way, such as "fit"."""
    callers = (each for each, _ in traceback.walk_stack(frame))
    return {each.f_code.co_name for each in callers if each.f_globals.get("__name__") == KERAS_BATCHES.module}


def source_of(epochs: Any) -> tuple[str, bool]:
    """The kind of data that Keras reads, and whether it stacks the batches of several steps into one."""
    kind = type(epochs.data_adapter)
    can_stack = "super_batch" in kind.get_jax_iterator.__code__.co_varnames
    return kind.__name__, can_stack and epochs.steps_per_execution > 1
