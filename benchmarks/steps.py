"""The training steps that the overhead benchmark times. Run under `traceml run`, it takes turns through two pipes."""

import contextlib
import itertools
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

TIMED_STEPS = {"100us": 200, "20ms": 30}


class Tiny(nn.Linear):
    def __init__(self, wait_s):
        super().__init__(8, 8, bias=False)
        self.wait_s = wait_s

    def forward(self, x):
        if self.wait_s:
            time.sleep(self.wait_s)  # as the host waits for a GPU; computing would bury microseconds in noise
        return super().forward(x)


class Job:
    def __init__(self, size):
        torch.set_num_threads(1)
        self.size = size
        self.model = Tiny(0.02 if size == "20ms" else 0.0)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-6)
        self.loader = DataLoader([torch.ones(8)] * 100_000, batch_size=2)

    def step(self, x):
        self.optimizer.zero_grad()
        self.model(x).sum().backward()
        self.optimizer.step()

    def cpu_us_a_step(self, around=contextlib.nullcontext, settle_s=0.005):
        """Timed after the tool has had that long to settle."""
        batches = iter(self.loader)
        self.train_for(settle_s, batches, around)
        began = time.thread_time()
        for x in itertools.islice(batches, TIMED_STEPS[self.size]):
            with around():
                self.step(x)
        return 1e6 * (time.thread_time() - began) / TIMED_STEPS[self.size]

    def train_for(self, seconds, batches=None, around=contextlib.nullcontext):
        ends_at = time.monotonic() + seconds
        for x in self.loader if batches is None else batches:
            with around():
                self.step(x)
            if time.monotonic() > ends_at:
                break


if __name__ == "__main__":
    import traceml_ai

    traceml_ai.init(mode="auto")
    job = Job(sys.argv[1])
    with open("turns") as turns, open("answers", "w", buffering=1) as answers:
        for _ in turns:
            print(job.cpu_us_a_step(lambda: traceml_ai.trace_step(job.model)), file=answers)
