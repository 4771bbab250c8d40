"""Programs that would notice a careless monitor. Each prints what it saw, and must print the same with nbmonitor."""

import sys

import torch
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)
if "nbmonitor" in sys.modules:  # keep sampling at its fastest, however long the program takes
    from nbmonitor.line_profiler import pace

    pace.Pace.slot_s = pace.Pace.blocked_slot_s = lambda *_: pace.FASTEST_S


class Calls(Dataset):
    def __init__(self, function, count):
        self.function, self.count = function, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.function()


def while_training(function, count, workers=0):
    """What `function` returns each time that it is called for a batch of a small training."""
    model = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    results = []
    for result in DataLoader(Calls(function, count), batch_size=None, num_workers=workers):
        model(torch.ones(2)).sum().backward()
        optimizer.step()
        results.append(result)
    return results


def compute(size=100_000):
    return sum(number * number for number in range(size))
