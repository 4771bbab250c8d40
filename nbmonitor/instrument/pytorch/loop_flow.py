"""What the lines of a loop do with their results: which ones feed the model, and which one keeps its graphs.

Samples only take notes. The source is read later, on the polling thread.
"""

from __future__ import annotations

from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

from torch import Tensor

from nbmonitor.instrument.feeding import CallSites, FeedingLines, Place, feeds
from nbmonitor.instrument.pytorch.compat import unobserved
from nbmonitor.instrument.pytorch.inner_loops import InnerLoops, is_in_inner_loop
from nbmonitor.instrument.pytorch.line_values import LineValues
from nbmonitor.instrument.source_lines import line_at
from nbmonitor.line_profiler import data_flow, usercode
from nbmonitor.line_profiler.names import user_frames, variables
from nbmonitor.line_profiler.stack_sample import MAKES_WEIGHTS, PHASES, Role, StackSample
from nbmonitor.recording.run_recorder import RunRecorder

# Judgements: the graphs that are not kept on purpose, and the share of the run's age between two looks for them.
MANY_GRAPHS, LOOK_SHARE = 20, 0.5


class LoopFlow:
    def __init__(self, run: RunRecorder, training: set[Place]) -> None:
        """`training` has the lines that call a model which is being trained."""
        self.run = run
        self._training = training
        self._in_backward: set[Place] = set()
        self._inner_loops = InnerLoops(run)
        self._model_calls: CallSites = {}
        self._feeding = FeedingLines(run)
        self._on_tensors: dict[str, Place] = {}  # the slow lines that have any, by key, since the source was last read
        self._on_cpu_in_model: dict[str, Place] = {}  # the same, of those inside a model on a GPU
        self._holders: list[tuple[Place, str, str]] = []  # variables full of graphs, each with its frame's function
        self._look_at = 0.0

    def saw(self, key: str, sample: StackSample, values: LineValues) -> None:
        run = self.run
        if sample.role is Role.BACKWARD:
            self._in_backward.update(sample.callers)
            if sample.code and not run.work.differentiates_twice and _may_create_graph(sample.code):
                run.work_described(differentiates_twice=True)
        elif key == Role.FORWARD.value and run.gpu_indices:
            self._inner_loops.saw(sample)
        elif sample.role is Role.FORWARD and key in run.source_lines and run.source_lines[key].kind == "cpu-tensors":
            self._on_cpu_in_model[key] = sample.position[:2]
        if sample.role in PHASES:
            self._mark_in_step(key)
        makes_model = values.makes_model or (sample.position.call or "").endswith(MAKES_WEIGHTS)
        if sample.role in (Role.FORWARD, Role.BACKWARD):
            self._model_calls.update(zip(sample.calls, sample.callers, strict=True))
        elif key in run.source_lines and makes_model:  # the step needs it, but it is no batch
            self._feeding.rule_out(key)
        elif key in run.source_lines:
            self._feeding.saw(key, sample)
            if values.has_tensors:
                self._on_tensors[key] = sample.position[:2]
        if sample.here and run.updates >= MANY_GRAPHS and run.last_at >= self._look_at:
            self._look_at = run.last_at + max(1.0, LOOK_SHARE * (run.last_at - (run.started_at or 0.0)))
            with unobserved():
                self._holders = _holders_of_graphs(sample.here)

    def read_source(self) -> None:
        run, model_calls = self.run, dict(self._model_calls)
        training, in_backward = set(self._training), set(self._in_backward)
        self._feeding.read_source(model_calls)
        self._inner_loops.read_source(in_backward)
        for key, callers in list(self._feeding.callers.items()) if run.gpu_indices else ():
            if run.source_lines[key].feeds_model and _makes_the_loss(set(callers.values()), training, in_backward):
                self._mark_in_step(key)
        on_tensors, self._on_tensors = self._on_tensors, {}
        of_model = training.union(model_calls.values())
        for key, place in list(on_tensors.items()) if of_model else ():
            is_in = is_in_inner_loop(place, of_model) and not data_flow.goes_through_weights(*place)
            run.line_found(key, replace(run.source_lines[key], in_inner_loop=is_in))
        in_model, self._on_cpu_in_model = self._on_cpu_in_model, {}
        for key, place in list(in_model.items()) if training else ():
            if is_in_inner_loop(place, training | in_backward):  # its time is Python's, which no GPU would shorten
                run.line_found(key, replace(run.source_lines[key], kind="host", in_step=True, in_inner_loop=True))
        holders, self._holders = self._holders, []
        for (file, near), function, name in holders:
            number = data_flow.line_adding_to(file, near, name)
            if number and not feeds((file, number), model_calls.values()):
                run.graphs_kept(line_at(file, number, function))

    def _mark_in_step(self, key: str) -> None:
        if (line := self.run.source_lines.get(key)) and line.kind == "host" and not line.in_step:
            self.run.line_found(key, replace(line, in_step=True, feeds_model=False))


def _may_create_graph(code: CodeType) -> bool:
    """Code keeps the keywords of each of its calls as a tuple."""
    return any(type(names) is tuple and "create_graph" in names for names in code.co_consts)


def _makes_the_loss(callers: set[Place], training: set[Place], in_backward: set[Place]) -> bool:
    """From the model's results. An environment's step also takes those, but gives the model its next input."""
    own = callers - training
    takes_results = any(feeds(call, own) for call in training - callers)
    return takes_results and any(feeds(each, in_backward) and not feeds(each, training) for each in own)


def _holders_of_graphs(frame: FrameType) -> list[tuple[Place, str, str]]:
    return [
        ((each.f_code.co_filename, each.f_lineno or 0), usercode.function_name(each.f_code), name)
        for each in user_frames(frame)
        for name, value in variables(each).items()
        if _holds_graphs(value)
    ]


def _holds_graphs(value: Any) -> bool:
    """A long list of tensors that have graphs, or a long sum of them."""
    if type(value) is list:
        return len(value) >= MANY_GRAPHS and all(type(each) is Tensor and each.grad_fn for each in value[-2:])
    node = value.grad_fn if type(value) is Tensor else None
    for _ in range(MANY_GRAPHS):
        if type(node).__name__ != "AddBackward0":
            return False
        node = node.next_functions[0][0]  # type: ignore[union-attr]
    return True
