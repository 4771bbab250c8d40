"""The trainings that `whole_runs` times. Run under `traceml run`, it takes turns through two pipes."""

import contextlib
import sys
import time
from functools import partial
from typing import NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, default_collate


class Training(NamedTuple):
    seconds: float
    step_s: float
    workers: int
    on_card: bool = False
    load_s: float = 0.0  # for each batch; a run that waits for data has its lines sampled far more often


SORT_S = 50e-6  # roughly, for the work in `collate_slowly`
RUNS = {
    "long-2ms": Training(10, 0.002, 2, on_card=True),
    "long-20ms": Training(10, 0.02, 2, on_card=True),
    "long-2ms-cpu": Training(10, 0.002, 0),
    "long-starved": Training(10, 0.005, 0, load_s=0.015),
    "short-2ms": Training(0.5, 0.002, 0),
    "short-20ms": Training(0.5, 0.02, 0),
    "short-2ms-workers": Training(0.5, 0.002, 2),
}


class Model(nn.Linear):
    def __init__(self, step_s):
        super().__init__(8, 8)
        self.step_s = step_s

    def forward(self, x):
        if x.is_cuda:
            torch.cuda._sleep(round(1e9 * self.step_s))
        else:
            time.sleep(self.step_s)  # computing would bury a percent in this machine's noise
        return super().forward(x)


def collate_slowly(load_s, rows):
    for _ in range(round(load_s / SORT_S)):  # a sleep would hide the cost of the samples
        sorted(map(str, range(500)))
    return default_collate(rows)


def train(name, around_step=lambda model: contextlib.nullcontext()):
    run = RUNS[name]
    torch.set_num_threads(1)
    device = "cuda" if run.on_card else "cpu"
    model = Model(run.step_s).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    rows = TensorDataset(torch.ones(4 * round(run.seconds / (run.step_s + run.load_s)), 8))
    collate = partial(collate_slowly, run.load_s) if run.load_s else None
    for (x,) in DataLoader(rows, batch_size=4, num_workers=run.workers, collate_fn=collate):
        with around_step(model):
            optimizer.zero_grad()
            loss = model(x.to(device)).sum()
            loss.backward()
            optimizer.step()
            loss.item()  # the host cannot run ahead, so nothing that a monitor does between steps is hidden


if __name__ == "__main__":
    import traceml_ai

    traceml_ai.init(mode="auto")
    with open("TraceML.turns") as turns, open("TraceML.answers", "w", buffering=1) as answers:
        for _ in turns:
            began = time.perf_counter()
            train(sys.argv[1], traceml_ai.trace_step)
            print(time.perf_counter() - began, file=answers)
