"""Finds the jitted function that stands for the model, and counts its calls as steps.

JAX has no models or optimizers to hook. But a training step is given back what it returned, such as the weights.
Where no jitted function is, each gradient counts as a step.
"""

from __future__ import annotations

import sys
import weakref
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from types import FrameType
from typing import Any

import numpy as np
from jax.tree_util import tree_leaves

from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.feeding import calls_around
from nbmonitor.instrument.jax import calls, compat
from nbmonitor.instrument.jax.backlog import Backlog, ends_of
from nbmonitor.instrument.jax.compat import CALLS, GRADIENTS
from nbmonitor.instrument.jax.compiling import Compilations, code_of
from nbmonitor.instrument.jax.launches import Launches
from nbmonitor.instrument.jax.purposes import CallPurposes
from nbmonitor.line_profiler.names import user_frames
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.records import DEFAULT_GPU_KIND, Model
from nbmonitor.recording.run_recorder import RunRecorder

# These libraries jit single operations, which run whenever the user computes outside a jitted function.
OPERATIONS = ("jax.", "jaxlib.", "optax.", "keras.src.backend.jax.n")
STUDIED_CALLS = 3  # judgement: the second call shows what is given back, and the third allows for a trial call
MODELS_ARRAYS = 5  # judgement: fewer unchanged arrays may be the data of a fit with no `jax.grad`, such as k-means
KERAS_INFERENCE = {"evaluate", "predict", "predict_on_batch", "test_on_batch"}  # given the weights back, unchanged
KINDS = {"gpu": DEFAULT_GPU_KIND}


@dataclass(eq=False)
class Jitted:
    """What is known of one function of the run, however often it is jitted."""

    code: object = None
    calls: int = 0
    results: tuple[weakref.ref[Any], ...] = ()  # of its last call, while it is studied
    arguments: tuple[weakref.ref[Any], ...] = ()  # the same, of the arrays that it was given
    given_back: int = 0  # floating-point numbers
    inputs: int = 0  # arrays
    uncounted: int = 0  # calls that were not reported as updates or as batches
    batch_at: int | None = None  # which of its positional arguments is a batch, if its rows can be told
    shows_results: bool = False  # to `ends_of`, which saves listing all of a model's weights at each step

    @property
    def rank(self) -> tuple[int, int]:
        return self.given_back, self.inputs


class Steps:
    def __init__(self, context: HookContext, compilations: Compilations) -> None:
        self._recorder = context.recorder
        self._faults = context.faults
        self._compilations = compilations
        self._array: Any = None
        self._traced_gradient = False  # since the last call that went the long way
        self._differentiates: dict[object, bool] = {}  # by the code of such calls, which later runs do not trace again
        self.begin()

    def begin(self) -> None:
        self.backlog, self.launches = Backlog(), Launches()
        self._gradients = Jitted(given_back=1)  # so it outranks a function that only evaluates
        self.calling_instructions: set[tuple[int, int]] = set()  # the code's id, since hashing code is slow
        self.purposes: CallPurposes | None = None  # from the model's first call on
        self._by_object: weakref.WeakKeyDictionary[Any, tuple[Jitted | None]] = weakref.WeakKeyDictionary()
        self._by_code: dict[object, Jitted] = {}
        self._model: Jitted | None = None
        if self._array:
            calls.take_hook()

    def follow_calls(self, patches: Patches) -> None:
        self._array = compat.ARRAY.get()
        compat.AFTER_SLOW_CALL.wrap(patches, self._told)
        patches.on_undo(partial(self._faults.attempt, CALLS, partial(calls.listen, self._called, False)))
        calls.listen(self._called, True)

    def count_gradients(self, patches: Patches) -> None:
        def wrap(original: Function) -> Function:
            def check_loss(*args: Any, **kwargs: Any) -> Any:
                if (run := self._recorder.run) and args and type(args[0]) is self._array:  # so it is not being traced
                    self._faults.attempt(GRADIENTS, partial(self._differentiated, run, args[0], sys._getframe(1)))
                else:
                    self._traced_gradient = True
                return original(*args, **kwargs)

            return check_loss

        compat.CHECKS_LOSS.wrap(patches, wrap)

    def _differentiated(self, run: RunRecorder, loss: Any, caller: FrameType) -> None:
        if not self._gradients.calls and self._gradients.uncounted < STUDIED_CALLS - 1:  # it may only be a trial
            self._gradients.uncounted += 1
        elif self._is_of_loop(run):
            self.launches.is_wanted = False
            self._queued(run, self._gradients, (), loss, caller)

    def _told(self, original: Function) -> Function:
        """A function's first call skips JAX's hook, and so does every call of one that has side effects."""

        def after_slow_call(*args: Any, **kwargs: Any) -> Any:
            if run := self._recorder.run:
                self._faults.attempt(CALLS, partial(self._slow_call, run, args))
            return original(*args, **kwargs)

        return after_slow_call

    def _slow_call(self, run: RunRecorder, arguments: tuple[Any, ...]) -> None:
        calls.take_hook()
        frame: Any = sys._getframe()
        while frame.f_globals["__name__"].startswith("nbmonitor."):
            frame = frame.f_back
        if call := compat.slow_call(frame, arguments):
            function, inputs, outputs = call
            known = self._known(function) if self._is_of_loop(run) else None
            served = partial(self._compilations.served, run, known and function, inputs, frame)
            self._faults.attempt(compat.COMPILING, served)
            if known and known.code:
                self._differentiates[known.code] = self._traced_gradient or self._differentiates.get(known.code, False)
            self._traced_gradient = False
            self._queued(run, known, inputs, outputs, next(user_frames(frame), frame))

    def _called(self, jitted: Any, inputs: Any, output: Any, caller: FrameType) -> None:
        if (run := self._recorder.run) is None or CALLS in self._faults.off:
            return
        try:
            (known,) = self._by_object.get(jitted) or self._by_object.setdefault(jitted, (self._met(jitted, caller),))
            self._queued(run, known if known and self._is_of_loop(run) else None, inputs, output, caller)
        except Exception as error:  # noqa: BLE001
            self._faults.report(CALLS, error)

    def _is_of_loop(self, run: RunRecorder) -> bool:
        """As against a part of loading, or a helper of another framework's model."""
        return get_ident() not in run.waits and (not run.models or run.models[0].library == "jax")

    def _met(self, jitted: Any, caller: FrameType) -> Jitted | None:
        return Jitted() if compat.calls_compiled_ahead(caller) else self._known(compat.function_of(jitted))

    def _known(self, function: Any) -> Jitted | None:
        if compat.is_pmapped(function):  # which all have the same code
            return self._by_code.setdefault(id(function), Jitted())
        if function is None or f"{getattr(function, '__module__', '')}.".startswith(OPERATIONS):
            return None
        return self._by_code.setdefault(code_of(function) or type(function), Jitted(code_of(function)))

    def _queued(self, run: RunRecorder, known: Jitted | None, inputs: Any, output: Any, caller: FrameType) -> None:
        results = ends_of(output, self._array) if known and known.shows_results else None
        results = results or tree_leaves(output)
        if not results or type(results[0]) is not self._array or type(results[-1]) is not self._array:
            return
        if self.launches.is_wanted:
            self.launches.seen(caller, known is None)
        if known:
            if not known.calls and known is not self._gradients:  # a sample seldom falls just before such a call
                self.launches.seen(caller, is_operation=False)
                self.launches.look_at_the_next()
            known.calls += 1
            known.uncounted += 1
            self.calling_instructions.add((id(caller.f_code), caller.f_lasti))
            if known.calls <= STUDIED_CALLS:
                self._study(run, known, inputs, results, caller)
            if known.calls == STUDIED_CALLS and (ends := ends_of(output, self._array)):
                known.shows_results = set(map(id, ends)) <= set(map(id, results))
        is_step = known is not None and known is self._model
        self.backlog.queued(results[0], results[-1], is_step)
        if known and is_step:
            updates = known.uncounted if known.given_back else 0
            known.uncounted -= updates
            run.step(1, updates)
            if known.batch_at is not None and self.purposes and (rows := self._rows_in(inputs, known.batch_at)):
                self.purposes.inferred(rows, known.uncounted)
                known.uncounted = 0
        elif known and get_ident() == run.step_thread:
            run.step()
            if self.purposes and run.updates:
                self.purposes.other_called(caller)

    def _study(self, run: RunRecorder, known: Jitted, given: Any, results: list[Any], caller: FrameType) -> None:
        inputs = tree_leaves(given)
        arrays, results = ([each for each in leaves if type(each) is self._array] for leaves in (inputs, results))
        earlier = {id(each()) for each in known.results}
        given_back = sum(each.size for each in arrays if id(each) in earlier and "float" in each.dtype.name)
        differentiates, kept = self._differentiates.get(known.code), {id(each()) for each in known.arguments}
        if known.calls == STUDIED_CALLS and differentiates:  # its update may be outside `jax.jit`
            given_back = max(1, given_back)
        elif differentiates is False and sum(id(each) in kept for each in arrays) >= MODELS_ARRAYS:
            given_back = 0  # its weights stay as they are, so that is a cache or a hidden state
        given_back *= not compat.keras_methods(caller) & KERAS_INFERENCE
        known.given_back, known.inputs = max(known.given_back, given_back), len(inputs)
        known.results = tuple(map(weakref.ref, results)) * (known.calls < STUDIED_CALLS)
        earlier |= kept
        on_either_side = [each for each in inputs if type(each) in (self._array, np.ndarray)]
        known.arguments = tuple(map(weakref.ref, on_either_side)) * (known.calls < STUDIED_CALLS)
        if self._model is None or known is self._model or known.rank > self._model.rank:
            purposes = self.purposes = self.purposes or CallPurposes(run)
            if known.calls == STUDIED_CALLS:
                batch = {id(each): each.size for each in on_either_side if id(each) not in earlier}
                # One that is given no batch may hold a whole epoch, so it must differ from one that is.
                run.work_described(input_values=max(1, sum(batch.values())))
                if not known.given_back:
                    known.batch_at = next((n for n, each in enumerate(_positional(given)) if id(each) in batch), None)
                    purposes.independence.model_called(caller)
            if known is not self._model and run.updates:  # the function before it has counted the earlier steps
                known.uncounted = 1
            self._model = known
            purposes.model_calls = calls_around(caller)
            run.models_placed((model := _model_of(arrays, results),), _kind_of(model), can_be_asked=False)

    def _rows_in(self, inputs: Any, position: int) -> int:
        """0 if they cannot be told. An array with one side or three may be a single example, with no side for rows."""
        batch = next(iter(_positional(inputs)[position:]), None)
        shape: tuple[int, ...] = getattr(batch, "shape", ()) if type(batch) in (self._array, np.ndarray) else ()
        return shape[0] if len(shape) in (2, 4) else 0


def _positional(inputs: Any) -> tuple[Any, ...]:
    """Those of a fast call. A slow one's come as a flat list."""
    return inputs[0] if type(inputs) is tuple and inputs else ()


def _model_of(inputs: list[Any], results: list[Any]) -> Model:
    """Its size is that of all its inputs, since nothing tells the weights from the optimizer's state."""
    devices = sorted(results[0].sharding.addressable_devices, key=lambda device: device.id)
    names = [
        "cpu" if each.platform == "cpu" else f"{KINDS.get(each.platform, each.platform)}:{each.local_hardware_id or 0}"
        for each in devices
    ]
    return Model("The model", dict.fromkeys(names, 0) | {names[0]: sum(each.size for each in inputs)}, library="jax")


def _kind_of(model: Model) -> str | None:
    kind = next(iter(model.parameters)).partition(":")[0]
    return None if kind == "cpu" else kind
