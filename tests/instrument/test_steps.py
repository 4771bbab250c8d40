import itertools

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import nbmonitor
from tests.support.results import only_run
from tests.support.training import Net, Rows, sgd, train


def test_accumulated_gradients_are_one_step():
    model = Net()
    optimizer = sgd(model)
    with nbmonitor.monitor() as monitor:
        for count, (x, _) in enumerate(DataLoader(Rows(40)), 1):
            model(x).sum().backward()
            if count % 4 == 0:
                optimizer.step()
    run = only_run(monitor)
    assert (run["steps"], run["loaders"][0]["batches"]) == (10, 40)


def test_an_optimizer_that_calls_its_parent_steps_once():
    class Clipped(torch.optim.SGD):
        def step(self):
            return super().step()

    model = Net()
    sgd(model)  # makes torch hook the parent class too
    with nbmonitor.monitor() as monitor:
        train(DataLoader(Rows(12)), model, optimizer=Clipped(model.parameters(), lr=0.1))
    assert only_run(monitor)["steps"] == 12


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize("prepare", [lambda model: model, torch.jit.script], ids=["eager", "scripted"])
def test_inference_counts_top_level_forwards_but_no_loss_or_layer(prepare):
    model, criterion = prepare(nn.Sequential(nn.Sequential(nn.Linear(4, 4)), nn.Linear(4, 2))), nn.MSELoss()
    with nbmonitor.monitor() as monitor, torch.no_grad():
        for x in torch.ones(300, 4):
            criterion(model(x), x[:2])
    run = only_run(monitor)
    assert (run["steps"], run["time_s"]["data"], run["loaders"]) == (300, None, [])


def test_a_module_inside_a_data_set_is_no_step():
    layer = nn.Linear(4, 4)
    with nbmonitor.monitor() as monitor:
        list(DataLoader(Rows(12), collate_fn=lambda rows: layer(rows[0][0])))
    assert only_run(monitor)["steps"] == 0


def test_training_costs_the_layers_nothing_after_its_first_steps():
    with nbmonitor.monitor():
        train(DataLoader(Rows(12)))
        assert vars(nn.Module)["_compiled_call_impl"] is None


@pytest.mark.slow
def test_compiling_is_warm_up():
    torch.compiler.reset()
    model = torch.compile(nn.Linear(4, 2), backend="aot_eager")
    with nbmonitor.monitor() as monitor:
        train(DataLoader(Rows(12)), model)
    run = only_run(monitor)
    assert run["steps"] == 12
    assert run["time_s"]["warmup"] > run["duration_s"] / 2


@pytest.mark.slow
def test_inference_is_still_seen_once_something_has_been_compiled(nvml):
    compiled, plain = torch.compile(nn.Linear(4, 2), backend="eager"), Net(0.03)
    compiled(torch.ones(4))
    with nbmonitor.monitor() as counted:
        for x in torch.ones(30, 4):
            compiled(x)
    with nbmonitor.monitor() as sampled:
        for x, _ in DataLoader(Rows(40)):
            plain(x)
    assert (only_run(counted)["steps"], only_run(sampled)["verdict"]) == (30, "not-on-gpu")


def test_models_that_take_over_the_ids_of_freed_layers_are_counted_once():
    with nbmonitor.monitor() as monitor, torch.no_grad():
        for count in range(200):
            nn.Sequential(*(nn.Sequential(nn.Linear(2, 2)) for _ in range(1 + count % 5)))(torch.ones(2, 2))
    assert only_run(monitor)["steps"] == 200


def test_the_size_of_an_input_is_known_where_its_batch_could_be_any_side():
    model = nn.GRU(4, 4)
    optimizer = sgd(model)
    with nbmonitor.monitor() as monitor:
        for _ in range(12):
            model(torch.ones(5, 8, 4))[0].sum().backward()
            optimizer.step()
    assert monitor._engine.settled_recording().latest.work.input_values == 5 * 8 * 4


@pytest.mark.parametrize(("turns", "is_counted"), [(1, True), (5, False)])
def test_batches_that_are_kept_and_used_again_give_no_rate_of_samples(turns, is_counted):
    with nbmonitor.monitor() as monitor:
        train(itertools.islice(itertools.cycle(DataLoader(Rows(40), batch_size=4)), 10 * turns + 1))
    assert (only_run(monitor)["samples_per_s"] is not None) is is_counted
