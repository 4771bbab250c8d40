"""Tensors that are already in memory, fetched a row at a time."""

from torch.utils.data import BatchSampler, DataLoader, RandomSampler

from tests.scenarios import Expect
from tests.scenarios.parts import digit_tensors, fit, mlp

EXPECT = Expect("waiting-for-data", "row-by-row", never=("slow-line", "cpu-limit"))


def prepare(fixed, **settings):
    dataset = digit_tensors(60_000)
    batches = {"batch_size": None, "sampler": BatchSampler(RandomSampler(dataset), 512, drop_last=False)}
    train_loader = DataLoader(dataset, **batches if fixed else {"batch_size": 512, "shuffle": True, **settings})
    return fit(train_loader, mlp(128), epochs=4)
