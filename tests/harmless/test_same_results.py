"""With and without nbmonitor, everything that the user can observe is the same."""

import collections
import copy
import io
import pickle
import random
import traceback

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import nbmonitor
from tests.support.training import Net, Rows, train


def both_ways(job):
    plain = job()
    with nbmonitor.monitor(interval=0.02) as monitor:
        watched = job()
    assert monitor._engine.faults.off == {}
    return plain, watched


class Noisy(Rows):
    def __getitem__(self, index):
        return torch.rand(4) + random.random() + float(np.random.rand()) + index, index % 2


@pytest.mark.parametrize("workers", [0, 2])
def test_weights_random_state_and_batch_order(workers):
    def job():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        order = []
        model = nn.Sequential(nn.Dropout(0.3), Net(0.002))
        model.register_forward_pre_hook(lambda _, inputs: order.append(inputs[0].tolist()))
        train(DataLoader(Noisy(), batch_size=4, shuffle=True, num_workers=workers), model, epochs=3)
        weights = [each.detach().numpy().tobytes() for each in model.parameters()]
        return weights, order, random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    plain, watched = both_ways(job)
    assert plain == watched


class Failing(Rows):
    def __getitem__(self, index):
        raise KeyError(index)


@pytest.mark.parametrize(
    "job",
    [
        lambda: train(DataLoader(Failing())),
        lambda: train(DataLoader(Failing(), num_workers=1)),
        lambda: train(DataLoader(Rows()), nn.Linear(3, 3)),
    ],
    ids=["data set", "worker", "model"],
)
def test_the_last_frames_of_a_traceback(job):
    def failure():
        with pytest.raises((KeyError, RuntimeError)) as caught:
            job()
        frames = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(caught.tb)]
        return caught.type, frames[-3:], str(caught.value).replace("\\n", "\n").splitlines()[-4:]

    plain, watched = both_ways(failure)
    assert plain == watched


class Wrapped(nn.Linear):
    def __call__(self, x):  # as Hugging Face's layers have it
        return super().__call__(x)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("way", ["module", "function", "in place", "twice", "optimizer"])
@pytest.mark.slow
def test_the_number_of_compiled_graphs(way):
    def job():
        torch.compiler.reset()
        graphs = []

        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph.forward

        options = {"backend": backend, "fullgraph": way != "optimizer"}
        model = nn.Sequential(Wrapped(4, 64), nn.ReLU(), nn.Linear(64, 2))
        optimizer = torch.optim.Adam(model.parameters())
        called = torch.compile(model if way == "module" else lambda x: model(x), **options)
        if way == "in place":
            model.compile(**options)
            called = model
        if way == "twice":
            called = torch.compile(nn.Sequential(torch.compile(model, **options)), **options)
        if way == "optimizer":
            optimizer.step = torch.compile(optimizer.step, **options)
        for _ in range(2):
            train(DataLoader(Rows(600)), called, optimizer=optimizer)
            optimizer = optimizer if way == "optimizer" else torch.optim.Adam(model.parameters())
        return graphs

    plain, watched = both_ways(job)
    assert plain == watched
    assert plain


def test_models_and_loaders_pickle_and_copy_with_no_trace_of_us():
    def job():
        torch.manual_seed(0)
        model, loader = Net(), DataLoader(Rows(3), num_workers=1)
        train(loader, model)
        saved = io.BytesIO()
        torch.save((copy.deepcopy(model), loader), saved)
        assert b"nbmonitor" not in saved.getvalue()
        return sorted(vars(model)), sorted(vars(pickle.loads(pickle.dumps(loader))))

    plain, watched = both_ways(job)
    assert plain == watched


def test_the_profiler_sees_the_same_operations():
    def job():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            train(DataLoader(Rows(30)), Net(0.005))
        # Its averages merge two events of one name if their times happen to nest, as they can on a coarse clock.
        return collections.Counter(event.name() for event in profile.profiler.kineto_results.events())

    plain, watched = both_ways(job)
    assert plain["aten::addmm"] == 60
    assert plain == watched


def test_a_functions_own_variables_stay_its_own():
    def job():
        kept = locals()
        kept["mine"] = 1
        inner_loader = DataLoader(Rows(2))
        train(inner_loader)
        return kept["mine"]

    assert both_ways(job) == (1, 1)
