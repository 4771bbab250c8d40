"""The host's work between a model's input and its update, which is neither loading nor launching."""

import pickle

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

import nbmonitor
from tests.support.results import only_run
from tests.support.timed_loops import turns
from tests.support.training import Net, sgd

pytestmark = pytest.mark.alone
NOISE = np.random.default_rng(0).random((500, 500))
ROWS = [[1.0] * 500] * 500
VECTORS, PICKLED = dict.fromkeys(range(20_000), np.ones(4)), pickle.dumps(NOISE.tolist())
WIDE, TABLE = torch.ones(2, 12_000), torch.ones(4000, 4000)


class SortingLoss(torch.nn.Module):
    def forward(self, scores):
        return scores.sum() * float(np.sort(NOISE.repeat(4))[0])


class MatchingLoss(torch.nn.Module):
    def forward(self, scores):
        _, columns = linear_sum_assignment(NOISE)
        return scores[columns[0] % 2].sum()


class CountingLoss(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = [str(number) for number in range(40_000)]

    def forward(self, scores):
        letters = sum(map(len, map(set, self.words)))
        return scores.sum() / letters


class LookingUpLoss(torch.nn.Module):
    def forward(self, scores):
        total = sum(VECTORS[word] for word in range(20_000))
        return scores.sum() * float(total[0])


class UnpicklingLoss(torch.nn.Module):
    def forward(self, scores):
        return scores.sum() * len(pickle.loads(PICKLED))


class SortingOptimizer(torch.optim.SGD):
    def step(self):
        np.sort(NOISE.repeat(4))


def penalized(scores):
    (slopes,) = torch.autograd.grad(loss_of_many_layers(scores), scores, create_graph=True)
    return slopes.square().sum()


def matching_loss(scores):
    _, columns = linear_sum_assignment(NOISE + scores.shape[0])
    return torch.nn.functional.relu(scores * int(columns[0])).sum()


def loss_on_the_cpu(scores):
    on_host = scores.cpu()
    return (on_host @ WIDE).square().mean()


def loss_for_each_example(scores):
    total = 0
    for row in scores:
        total = total + torch.nn.functional.softplus(row).sum()
    return total


def loss_of_many_layers(scores):
    for _ in range(300):
        scores = torch.nn.functional.softplus(scores)
    return scores.sum()


def with_noise(scores):
    return scores.sum() + torch.randn(1500, 1500).to(scores.device).mean()


def with_noise_of_its_type(scores):
    return scores.sum() + torch.randn(1500, 1500).type_as(scores).mean()


def with_noise_that_is_moved_later(scores):
    noise = torch.randn(1500, 1500)
    return scores.sum() + noise.to(scores.device).mean()


def with_noise_that_is_replaced(scores):
    for _ in range(4):
        noise = torch.randn(750, 750)
        noise = noise.to(scores.device)
    return scores.sum() + noise.mean()


def with_a_product(scores):
    product = NOISE @ NOISE @ NOISE
    return scores.sum() + torch.from_numpy(product[0]).to(scores.device).mean()


def with_a_new_layer(scores):
    layer = torch.nn.Linear(1500, 1500)
    return scores.sum() + layer.bias.detach().to(scores.device).mean()


def with_a_list(scores):
    return scores.sum() + torch.tensor(ROWS, device=scores.device).mean()


def with_a_mask(scores):
    mask = torch.zeros(3000, 2)
    for row in range(3000):
        mask[row, row % 2] = 1
    return scores.sum() + mask.to(scores.device).mean()


def with_a_whole_table(scores):
    table = TABLE.to(scores.device)
    return scores.sum() + table.mean()


class AsModule(torch.nn.Module):
    def __init__(self, loss_of):
        super().__init__()
        self.loss_of = loss_of

    def forward(self, scores):
        return self.loss_of(scores)


def trained_with(loss_of, optimizer_of=sgd):
    model, x = Net(0.002).cuda(), torch.ones(128, 4).cuda()
    optimizer = optimizer_of(model)
    with nbmonitor.monitor() as monitor:
        for _ in turns(3):
            scores = model(x)
            loss = loss_of(scores)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return only_run(monitor)


def first_about_the_loop(run):
    return next(each for each in run["findings"] if each["code"] != "busy-machine")


@pytest.mark.parametrize(
    ("loss_of", "line"),
    [
        (SortingLoss(), "np.sort"),
        pytest.param(MatchingLoss(), "linear_sum_assignment", marks=pytest.mark.long),
        (matching_loss, "linear_sum_assignment"),
        (CountingLoss(), "letters = "),
        pytest.param(LookingUpLoss(), "VECTORS[word]", marks=pytest.mark.long),
        pytest.param(UnpicklingLoss(), "pickle.loads", marks=pytest.mark.long),
    ],
)
def test_another_librarys_work_is_named(gpu, loss_of, line):
    run = trained_with(loss_of)
    found = first_about_the_loop(run)
    assert (run["verdict"], found["code"]) == ("host-bound", "slow-line")
    assert line in found["title"]
    assert "in the middle of the model's own work" in found["evidence"]


@pytest.mark.parametrize(
    ("loss_of", "line", "advice"),
    [
        (AsModule(with_noise), "torch.randn", 'device="cuda:0"'),
        pytest.param(with_noise, "torch.randn", 'device="cuda:0"', marks=pytest.mark.long),
        pytest.param(AsModule(with_a_product), "NOISE @ NOISE", "", marks=pytest.mark.long),
        pytest.param(AsModule(with_a_new_layer), "torch.nn.Linear", "new random weights", marks=pytest.mark.long),
        pytest.param(AsModule(with_a_list), "torch.tensor(ROWS", "Python list", marks=pytest.mark.long),
        pytest.param(AsModule(with_a_mask), "mask[row", "whole batch", marks=pytest.mark.long),
        pytest.param(with_a_whole_table, "TABLE.to", "move that once", marks=pytest.mark.long),
    ],
)
def test_what_is_made_on_the_cpu_and_then_copied_is_named(gpu, loss_of, line, advice):
    found = first_about_the_loop(trained_with(loss_of))
    assert (found["code"], line in found["title"], advice in found["fix"]) == ("slow-line", True, True)


@pytest.mark.long
@pytest.mark.parametrize("in_a_module", [False, True])
@pytest.mark.parametrize(
    "loss_of", [with_noise_of_its_type, with_noise_that_is_moved_later, with_noise_that_is_replaced]
)
def test_however_noise_is_moved_it_is_told_to_be_made_on_the_gpu(gpu, loss_of, in_a_module):
    found = first_about_the_loop(trained_with(AsModule(loss_of) if in_a_module else loss_of))
    assert "torch.randn" in found["title"] + found["evidence"]
    assert 'make it there, with `device="cuda:0"`' in found["fix"]


@pytest.mark.long
def test_another_librarys_work_in_an_optimizer_is_no_launching(gpu):
    found = first_about_the_loop(trained_with(torch.sum, lambda model: SortingOptimizer(model.parameters())))
    assert (found["code"], "np.sort" in found["title"]) == ("slow-line", True)


def test_a_loss_on_the_cpu_is_billed_for_its_backward_pass_too(gpu):
    assert first_about_the_loop(trained_with(loss_on_the_cpu))["code"] == "tensors-on-cpu"


@pytest.mark.parametrize(
    ("loss_of", "is_named"),
    [(loss_for_each_example, True), pytest.param(loss_of_many_layers, False, marks=pytest.mark.long)],
)
def test_larger_batches_are_no_cure_for_a_loop_over_the_examples(gpu, loss_of, is_named):
    found = first_about_the_loop(trained_with(loss_of))
    assert found["code"] == "small-steps"
    assert ("softplus(row)" in found["evidence"], "whole batch" in found["fix"]) == (is_named, is_named)


@pytest.mark.long
@pytest.mark.parametrize(("loss_of", "can_compile"), [(penalized, False), (loss_of_many_layers, True)])
def test_a_second_derivative_is_not_told_to_compile(gpu, loss_of, can_compile):
    found = first_about_the_loop(trained_with(loss_of))
    assert (found["code"], "torch.compile" in found["fix"]) == ("small-steps", can_compile)
