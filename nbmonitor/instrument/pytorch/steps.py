"""Counts steps: updates of the weights, or top-level forwards for as long as there has been no update."""

from __future__ import annotations

import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from threading import get_ident
from types import FrameType
from typing import Any

import torch
from torch.nn import Module

from nbmonitor.instrument.context import HookContext
from nbmonitor.instrument.pytorch import compat, forwards, placement, step_hooks
from nbmonitor.instrument.pytorch.calls import ModelCalls
from nbmonitor.instrument.pytorch.compat import CALLS, FORWARDS, GRADIENTS, UPDATES, uncompiled
from nbmonitor.instrument.pytorch.compiling import Compilations
from nbmonitor.instrument.pytorch.evaluation import FirstCalls
from nbmonitor.instrument.pytorch.exchange import Exchange, exchange_of
from nbmonitor.instrument.pytorch.gradients import Recomputation, report_unoptimized
from nbmonitor.instrument.pytorch.hand_updates import HandUpdates
from nbmonitor.instrument.pytorch.modules import has_weights, named_modules
from nbmonitor.instrument.pytorch.padding import Padding
from nbmonitor.instrument.pytorch.step_timer import StepTimer
from nbmonitor.line_profiler.names import variables
from nbmonitor.patches import Function, Patches
from nbmonitor.recording.records import Model
from nbmonitor.recording.run_recorder import RunRecorder
from nbmonitor.recording.tally import Calls

# Judgement: placement is read after 1, 2 and 4 more updates of each new optimizer. Then its layers cost nothing.
WATCHED_UPDATES = 7
PLACED_EVERY_S = 10.0  # judgement: in inference it is read after 1, 2, 4, ... steps, and at least this often

is_compiling = compat.compiler_test()
is_tracing: Function = torch.jit.is_tracing  # type: ignore[attr-defined]


class StepHooks:
    def __init__(self, context: HookContext, padding: Padding) -> None:
        self._context = context
        self._padding = padding
        self._recorder = context.recorder
        self._faults = context.faults
        self._can_watch = self._watching = self._suspended = False
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._exchange: Exchange | None = None
        self.by_hand = HandUpdates(context, self._new_weights, self._updated_by_hand)
        self.begin()

    def begin(self) -> None:
        run = self._recorder.run
        # With no line samples, calls of modules are watched throughout, and time the model.
        self._timer = StepTimer(run) if run and not self._context.settings().line_sampling else None
        self._optimizers: dict[int, tuple[weakref.ref[Any], bool]] = {}  # and whether its steps nest
        self._plain_optimizer: Callable[[], Any] = lambda: None  # the latest whose steps do not
        self._trained: Model | None = None
        self._placed: dict[int, Model] = {}
        self._called_on_gpu: dict[int, tuple[type, ...]] = {}
        self._watched_updates = self._forwards_then = 0
        self._calls = ModelCalls(run, self._padding) if run else None
        self.after_update: Callable[[], None] | None = None
        self.first_calls = FirstCalls()
        self._compilations = Compilations()
        self._recomputation: Recomputation | None = None  # for the length of one step
        self._names.clear()
        self._begin_stretch(1)
        self._watch(True)
        self.by_hand.begin()

    def collect(self) -> None:
        if calls := self._calls:
            self._faults.attempt(CALLS, calls.independence.read_source)

    def called_models(self) -> list[Module]:
        return list(self._names)

    def end(self) -> None:
        if self._watching and (run := self._recorder.run):
            self._faults.attempt(FORWARDS, partial(self._report_models, run, self._placed))

    def count_updates(self, patches: Patches) -> None:
        patches.on_undo(partial(step_hooks.listen, self._stepped, False))
        step_hooks.listen(self._stepped, True)

    def count_forwards(self, patches: Patches) -> None:
        def allow(can_watch: bool) -> None:
            self._can_watch = can_watch
            self._watch(self._watching)

        patches.on_undo(partial(allow, False))
        allow(True)

    def counted(self, original: Function) -> Function:
        """For the update of an optimizer that is not torch's: fastai's, or that of Keras, which may only accumulate."""
        calls: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

        def update(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(optimizer, *args, **kwargs)
            if not is_compiling():
                calls[optimizer] = count = calls.get(optimizer, 0) + 1
                if count % (vars(optimizer).get("gradient_accumulation_steps") or 1) == 0:
                    self._stepped(optimizer, args, kwargs)
            return result

        return update

    def time_compilation(self, patches: Patches) -> None:
        """Patches the handler itself: `torch.compiler.reset()` would drop callbacks registered with it."""

        def tell(begins: bool) -> None:
            self._suspended = begins  # the compiler must find `Module` as torch made it, or it would guard on us
            self._watch(self._watching)
            if (run := self._recorder.run) and begins:
                run.warmup_began(compiles_model=True)
                self._compilations.began(run)
            elif run:
                self._faults.attempt(compat.RECOMPILING, partial(self._compilations.ended, run))
                run.warmup_ended(run.clock())

        def wrap(begins: bool, original: Function) -> Function:
            def run_callbacks(*args: Any, **kwargs: Any) -> Any:
                tell(begins)
                return original(*args, **kwargs)

            return uncompiled(run_callbacks)

        compat.COMPILING_BEGINS.wrap(patches, partial(wrap, True))
        compat.COMPILING_ENDS.wrap(patches, partial(wrap, False))

    # Updates

    @uncompiled
    def _stepped(self, optimizer: Any, args: Any, kwargs: Any) -> None:
        if is_compiling() or (run := self._recorder.run) is None or UPDATES in self._faults.off:
            return
        try:
            plain_optimizer = self._plain_optimizer
            if plain_optimizer() is not optimizer and not self._is_update(optimizer, sys._getframe(1)):
                return
            if self._timer:
                self._timer.updated()
            run.step(0, 1)
            if self.after_update:
                self.after_update()
            if self._exchange:
                self._faults.attempt(compat.EXCHANGE, partial(self._exchange.updated, run, optimizer))
            if self._watching and not is_tracing():
                self._faults.attempt(FORWARDS, partial(self._watched_update, run))
        except Exception as error:  # noqa: BLE001
            self._faults.report(UPDATES, error)

    def _is_update(self, optimizer: Any, wrapper: FrameType) -> bool:
        """As against a step that is being traced, or is a part of another one."""
        known = self._optimizers.get(id(optimizer))
        if known and known[0]() is optimizer and not known[1]:
            self._plain_optimizer = known[0]
            return True
        if is_tracing():
            return False
        is_nested = _is_nested_step(wrapper)
        if known is None or known[0]() is not optimizer:
            self._new_optimizer(optimizer, is_nested)
        return not is_nested

    def _new_optimizer(self, optimizer: Any, is_nested: bool) -> None:
        self.by_hand.stop()
        self._new_weights(self._faults.attempt(FORWARDS, partial(compat.parameters_trained_by, optimizer)))
        self._optimizers = {key: known for key, known in self._optimizers.items() if known[0]()}
        # Last, so that after an interrupt its next step does all of this again.
        self._optimizers[id(optimizer)] = (weakref.ref(optimizer), is_nested)

    def _new_weights(self, weights: list[Any] | None) -> None:
        self._trained = self._faults.attempt(FORWARDS, partial(placement.model_of, weights)) if weights else None
        self._watched_updates, self._stretch_steps, self._steps_left = 0, 1, 1
        self._watch(True)

    def _updated_by_hand(self, run: RunRecorder, updates: int) -> None:
        """As a backward pass begins, since nothing marks the update that follows it."""
        run.step(0, updates)
        if self._watching:
            self._faults.attempt(FORWARDS, partial(self._watched_update, run))

    def _watched_update(self, run: RunRecorder) -> None:
        self._watched_updates += 1
        self._steps_left -= 1
        run.calls_seen(Calls(updates=1))
        self._faults.attempt(GRADIENTS, partial(self._look_at_gradients, run))
        if self._steps_left <= 0:
            self._next_stretch(run)
            self._watch(self._watched_updates < WATCHED_UPDATES)

    def _look_at_gradients(self, run: RunRecorder) -> None:
        if self._recomputation:
            self._recomputation.report(run, run.forwards - self._forwards_then)
        self._recomputation = Recomputation() if self._watched_updates == 2 else None
        self._forwards_then = run.forwards
        if self._watched_updates == WATCHED_UPDATES:
            optimizers = (optimizer for known in self._optimizers.values() if (optimizer := known[0]()) is not None)
            report_unoptimized(run, self._stretch, optimizers, WATCHED_UPDATES)

    # Calls of modules, which tell where the models are

    def _watch(self, on: bool) -> None:
        self._watching = on
        if (on or self._timer) and self._can_watch and not self._suspended and FORWARDS not in self._faults.off:
            self._faults.attempt(FORWARDS, partial(forwards.listen, self._called, True))
        else:
            forwards.listen(self._called, False)

    def _called(self, module: Module) -> None:
        is_model = self._is_model.get(id(module))
        if self._recomputation:
            self._faults.attempt(GRADIENTS, partial(self._recomputation.called, module, sys._getframe(2)))
        if (is_model is False and not self._timer) or is_tracing():  # which would record even a look at a size
            return
        run = self._recorder.run
        if run is None or get_ident() in run.waits:  # a module inside a data set is part of loading
            return
        try:
            if is_model and not run.updates and (self._steps_left <= 0 or run.last_at > self._stretch_ends_at):
                self._next_stretch(run)
                is_model = None
            if is_model or (is_model is None and self._meet(module, run)):
                self._model_called(run, module)
                if self._calls and self._watching:
                    self._faults.attempt(CALLS, partial(self._calls.look, module, sys._getframe(2)))
            elif self._timer:
                self._timer.layer_called()
        except Exception as error:  # noqa: BLE001
            self._faults.report(FORWARDS, error)
            self._watch(False)

    def _model_called(self, run: RunRecorder, model: Module) -> None:
        run.step(1, 0)
        if run.gpu_indices and id(model) not in self._called_on_gpu and len(self._called_on_gpu) < placement.MAX_MODELS:
            # Another model of the same build finds its kernels loaded.
            build = tuple(type(each) for _, each in named_modules(model))
            if build not in self._called_on_gpu.values():
                run.first_call_began()
            self._called_on_gpu[id(model)] = build
        if run.updates < WATCHED_UPDATES and torch.is_grad_enabled():
            self.first_calls.saw(model, sys._getframe() if run.updates else None)
        self._steps_left -= not run.updates
        if self._timer:
            self._timer.model_called()

    def _meet(self, module: Module, run: RunRecorder) -> bool:
        """Whether a module that is new to this stretch of steps is a model called from the top."""
        caller = sys._getframe(3)
        if caller.f_code.co_name != compat.OUTER_CALL.name or compat.is_replica(module):
            return False
        is_model = self._is_model[id(module)] = not next(_module_calls(caller), None) and has_weights(module)
        # A later module can be given the id of one that is gone.
        self._forgetters.append(weakref.ref(module, partial(self._is_model.pop, id(module))))
        if is_model:
            self._stretch.enter(module)
            if not (self._exchange and self._exchange.model()):
                self._exchange = exchange_of(module)
            if not run.models:
                self._report_models(run, {})
        self._stretch.called(module)
        return is_model

    def place_running_model(self, run: RunRecorder) -> None:
        """From a sample of the stack, for a model whose calls cannot be watched."""
        frames = list(_module_calls(sys._getframe()))
        if frames and not is_tracing() and has_weights(root := variables(frames[-1])["self"]):
            run.step()
            self._stretch.enter(root)
            self._report_models(run, {})

    def _begin_stretch(self, steps: int) -> None:
        self._is_model: dict[int, bool] = {}
        self._forgetters: list[weakref.ref[Module]] = []
        self._stretch = placement.CalledModels(self._names)
        self._stretch_steps = self._steps_left = steps
        self._stretch_ends_at = self._recorder.clock() + PLACED_EVERY_S

    def _next_stretch(self, run: RunRecorder) -> None:
        self._placed = self._report_models(run, self._placed)
        self._begin_stretch(min(2 * self._stretch_steps, 1 << 20))

    def _report_models(self, run: RunRecorder, earlier: dict[int, Model]) -> dict[int, Model]:
        """The last two stretches count, so a trial call before the model was moved is soon forgotten."""
        latest = self._stretch.models()
        if models := tuple((earlier | latest).values()) or ((self._trained,) if self._trained else ()):
            kinds = (device.partition(":")[0] for model in models for device in model.parameters)
            run.models_placed(models, next((kind for kind in kinds if kind in self._context.idle.accelerators), None))
        return latest


def _module_calls(frame: FrameType) -> Iterator[FrameType]:
    """From the innermost outwards."""
    return (outer for outer, _ in traceback.walk_stack(frame) if outer.f_code.co_name == compat.INNER_CALL.name)


def _is_nested_step(wrapper: FrameType) -> bool:
    """An optimizer that wraps another, or calls `super().step()`, runs the hooks twice for one update."""
    callers = islice(traceback.walk_stack(wrapper), 1, 9)
    return any(outer.f_code is wrapper.f_code for outer, _ in callers)
