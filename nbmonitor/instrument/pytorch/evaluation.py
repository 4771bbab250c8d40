"""Finds the samples of a training in which the model builds no graph that is used, or has an untrained batch."""

from __future__ import annotations

from types import FrameType

import torch
from torch.nn import Module

from nbmonitor.instrument.evaluation import Call, EvaluatingLines, is_named_so
from nbmonitor.instrument.feeding import Place
from nbmonitor.instrument.idle import IdleTimer
from nbmonitor.instrument.pytorch.backlog import Backlog
from nbmonitor.line_profiler.attributes import attributes_of
from nbmonitor.line_profiler.data_flow import bypasses_backward
from nbmonitor.line_profiler.names import user_frames
from nbmonitor.line_profiler.stack_sample import Role, StackSample
from nbmonitor.recording.run_recorder import RunRecorder

COSTLY = 0.15  # a judgement: the share of the run from which it is worth marking each update on the GPU


class FirstCalls:
    """The lines that call a model with gradients on, in the first steps. On a GPU, samples can miss them for long."""

    def __init__(self) -> None:
        self.training: set[Place] = set()
        self.in_eval_mode: set[Place] = set()  # of a model that other lines call in training mode
        self._trained: set[int] = set()

    def saw(self, model: Module, frame: FrameType | None) -> None:
        """There is no `frame` before the first update, when a call may only be a trial."""
        lines = {(each.f_code.co_filename, each.f_lineno) for each in user_frames(frame)} if frame else set()
        if attributes_of(model).get("training"):
            self._trained.add(id(model))
        elif id(model) in self._trained:
            self.in_eval_mode = self.in_eval_mode | lines - self.training
            return
        self.training |= lines
        self.in_eval_mode = self.in_eval_mode - lines


class Evaluation:
    def __init__(self, run: RunRecorder, idle: IdleTimer, first_calls: FirstCalls) -> None:
        self.run = run
        self.backlog = Backlog(run, idle)
        self._first_calls = first_calls
        self._sampled_training: set[Place] = set()
        self._in_backward: set[Place] = set()
        self._unused: set[Place] = set()  # lines that call the model with gradients on, for no backward pass
        self._lines = EvaluatingLines(run)
        self.is_costly = False  # as of the latest evaluation, so that it cannot lapse just before the next

    def saw(self, sample: StackSample, weight_s: float) -> None:
        run = self.run
        in_loader = sample.role is Role.FORWARD and run.forward_sampled(weight_s)
        if not (sample.here and run.updates) or sample.role is Role.OPTIMIZER:
            return
        is_used = (self._first_calls.in_eval_mode | self._unused).isdisjoint(sample.callers)
        updates_nothing = not (torch.is_grad_enabled() and is_used)
        if in_loader or (sample.role is not Role.BACKWARD and updates_nothing):
            self._lines.saw(Call(sample.callers, in_loader), weight_s)
            self.backlog.evaluating(weight_s)
        elif sample.role in (Role.FORWARD, Role.BACKWARD):
            self._sampled_training.update(sample.callers)
            self._in_backward.update(sample.callers * (sample.role is Role.BACKWARD))

    def read_source(self) -> None:
        training = self._first_calls.training | (self._sampled_training - self._first_calls.in_eval_mode)
        self._unused = {
            (file, line)
            for file, line in filter(is_named_so, training)
            if bypasses_backward(file, line, {at for own, at in set(self._in_backward) if own == file})
        }
        if sampled_s := self._lines.read_source(training - self._unused):
            self.is_costly = sampled_s > COSTLY * (self.run.last_at - (self.run.started_at or 0.0))
        if (backlog_s := self.backlog.seconds) != self.run.work.backlog_s:
            self.run.work_described(backlog_s=backlog_s)
