"""Small real data sets, models and loops. Sleeps stand for work, so that a busy machine changes no verdict."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset


class Rows(Dataset):
    def __init__(self, size=64, item_s=0.0):
        self.size, self.item_s = size, item_s

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        if self.item_s:
            time.sleep(self.item_s)
        return torch.full((4,), float(index % 7)), index % 2


class RowStream(IterableDataset):
    def __init__(self, size=64):
        self.size = size

    def __iter__(self):
        return ((torch.ones(4), index % 2) for index in range(self.size))


class Net(nn.Module):
    def __init__(self, step_s=0.0):
        super().__init__()
        self.step_s = step_s
        self.body = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        first, last = self.body[0].weight.device, self.head.weight.device
        if self.step_s and last.type != "cuda":
            time.sleep(self.step_s)
        hidden = self.body(x.to(first)).to(last)
        if self.step_s and last.type == "cuda":
            with torch.cuda.device(last):
                torch.cuda._sleep(round(self.step_s * 1e9))
        return self.head(hidden)


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.01, foreach=False)


def train(loader, model=None, epochs=1, optimizer=None, after_step=None):
    model = Net() if model is None else model
    optimizer = optimizer or sgd(model)
    criterion = nn.CrossEntropyLoss()
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            scores = model(x)
            criterion(scores, y.to(scores.device, non_blocking=True)).backward()
            optimizer.step()
            if after_step:
                after_step()
    return model


def starved(seconds=1.3, model=None):
    train_loader = DataLoader(Rows(4 * round(seconds / 0.04), 0.008), batch_size=4)
    return train(train_loader, model or Net(0.008))


def fed(seconds=1.3, model=None):
    train_loader = DataLoader(Rows(4 * round(seconds / 0.03)), batch_size=4)
    return train(train_loader, model or Net(0.03))
