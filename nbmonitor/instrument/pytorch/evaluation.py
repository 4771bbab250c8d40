"""Finds the samples of a training in which the model builds no graph, or has a batch that nothing is trained on."""

from __future__ import annotations

import torch

from nbmonitor.instrument.evaluation import Call, EvaluatingLines
from nbmonitor.instrument.feeding import Place
from nbmonitor.instrument.idle import IdleTimer
from nbmonitor.instrument.pytorch.backlog import Backlog
from nbmonitor.line_profiler.stack_sample import Role, StackSample
from nbmonitor.recording.run_recorder import RunRecorder

COSTLY = 0.15  # a judgement: the share of the run from which it is worth marking each update on the GPU


class Evaluation:
    def __init__(self, run: RunRecorder, idle: IdleTimer, training: set[Place]) -> None:
        """`training` has the lines of the first steps. On a GPU, samples can miss them for a long time."""
        self.run = run
        self.backlog = Backlog(run, idle)
        self._training = training
        self._sampled_training: set[Place] = set()
        self._lines = EvaluatingLines(run)
        self.is_costly = False  # as of the latest evaluation, so that it cannot lapse just before the next

    def saw(self, sample: StackSample, weight_s: float) -> None:
        run = self.run
        in_loader = sample.role is Role.FORWARD and run.forward_sampled(weight_s)
        if not (sample.here and run.updates) or sample.role is Role.OPTIMIZER:
            return
        if in_loader or (sample.role is not Role.BACKWARD and not torch.is_grad_enabled()):
            self._lines.saw(Call(sample.callers, in_loader), weight_s)
            self.backlog.evaluating(weight_s)
        elif sample.role in (Role.FORWARD, Role.BACKWARD):
            self._sampled_training.update(sample.callers)

    def read_source(self) -> None:
        if sampled_s := self._lines.read_source(self._training | self._sampled_training):
            self.is_costly = sampled_s > COSTLY * (self.run.last_at - (self.run.started_at or 0.0))
        if (backlog_s := self.backlog.seconds) != self.run.work.backlog_s:
            self.run.work_described(backlog_s=backlog_s)
