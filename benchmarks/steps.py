"""The training steps that the overhead benchmark times. Run under `traceml run`, it takes turns through two pipes."""

import contextlib
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader

# Untimed steps that let a tool settle, and timed ones.
STRETCH = {"100us": (100, 400), "20ms": (10, 25)}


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
        self.loader = DataLoader([torch.ones(4, 8)] * 100_000, batch_size=None)

    def step(self, x):
        self.optimizer.zero_grad()
        self.model(x).sum().backward()
        self.optimizer.step()

    def cpu_us_a_step(self, around=contextlib.nullcontext):
        batches = iter(self.loader)
        for count in STRETCH[self.size]:
            began = time.thread_time()
            for _ in range(count):
                x = next(batches)
                with around():
                    self.step(x)
        return 1e6 * (time.thread_time() - began) / count

    def train_for(self, seconds):
        ends_at = time.monotonic() + seconds
        for x in self.loader:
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
