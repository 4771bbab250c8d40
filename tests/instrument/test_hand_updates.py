"""Trainings with no optimizer, and the loops with backward passes that are none."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import nbmonitor
from nbmonitor.instrument.pytorch import compat
from nbmonitor.line_profiler import usercode
from tests.support import renaming
from tests.support.results import codes, finding, only_run
from tests.support.timed_loops import turns
from tests.support.training import Net, Rows, sgd, train

UNWRAPPED = torch.autograd._tensor_or_tensors_to_tuple


def descend(weights):
    with torch.no_grad():
        for weight in weights:
            weight -= 0.01 * weight.grad
            weight.grad = None


def total_of(monitor):
    (run,) = monitor._engine.recording().runs
    return run.total


def cell(source, folder, **variables):
    """In a file of its own, since the whole of its source is searched."""
    path = folder / "cell.py"
    path.write_text(source)
    exec(compile(source, str(path), "exec"), {"__name__": "__main__", **variables})


def test_a_module_that_is_updated_by_hand_trains(tmp_path):
    source = "for x, _ in rows:\n    model(x).sum().backward()\n    descend(model.parameters())"
    with nbmonitor.monitor() as monitor:
        cell(source, tmp_path, rows=DataLoader(Rows(30)), model=Net(), descend=descend)
    assert total_of(monitor).updates == 30
    assert only_run(monitor)["activities_s"]["evaluating"] == 0


@pytest.mark.parametrize(
    ("update", "steps"),
    [
        ("descend([w])", 28),
        ("w.data += -0.1 * w.grad", 29),
        ("w.data = w.data - 0.1 * w.grad.data", 29),
        ("w.data.add_(w.grad.data, alpha=-0.1)", 29),
        ("importance = w.grad.data**2", 0),
        ("pass  # w.data -= w.grad", 0),
    ],
)
def test_plain_tensors_with_no_loader_train_from_the_pass_that_shows_it(update, steps, tmp_path):
    weights = []
    for watched in (False, True):
        w = torch.ones(3, requires_grad=True)
        monitor = nbmonitor.monitor()
        if watched:
            monitor.start()
        cell(f"for _ in range(30):\n    w.square().sum().backward()\n    {update}\n", tmp_path, w=w, descend=descend)
        monitor.stop()
        weights.append(w.tolist())
    assert sum(run.steps for run in monitor.summary().runs) == steps
    assert weights[0] == weights[1]


def test_a_torch_with_no_version_counter_costs_only_these_steps():
    w = torch.ones(3, requires_grad=True)
    with renaming.failing(compat, "version_of"), nbmonitor.monitor() as monitor:
        for _ in range(5):
            w.sum().backward()
            descend([w])
    (note,) = renaming.faults_in(monitor)
    assert note.startswith(compat.HAND_UPDATES)
    assert w.tolist() == pytest.approx([0.95] * 3)


def test_gradients_of_the_input_are_no_training():
    model, x = Net(), torch.ones(1, 4, requires_grad=True)
    with nbmonitor.monitor() as monitor:
        for _ in range(30):
            model(x).sum().backward()
            descend([x])
    assert total_of(monitor).updates == 0


def test_a_long_accumulation_is_one_step(tmp_path):
    model = Net()
    optimizer = sgd(model)
    with nbmonitor.monitor() as monitor:
        cell("for x, _ in rows:\n    model(x).sum().backward()", tmp_path, rows=DataLoader(Rows(70)), model=model)
        optimizer.step()
    assert total_of(monitor).updates == 1


def test_the_passes_inside_an_optimizers_step_are_no_steps():
    model, x = nn.Linear(4, 1), torch.randn(8, 4)
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=15, tolerance_grad=0, tolerance_change=0)

    def closure():
        optimizer.zero_grad()
        (loss := model(x).square().mean()).backward()
        return loss

    with nbmonitor.monitor() as monitor:
        optimizer.step(closure)
    assert total_of(monitor).updates == 1


def test_a_failed_backward_pass_has_no_frame_of_ours_in_its_traceback():
    with nbmonitor.monitor(), pytest.raises(RuntimeError, match="only for scalar outputs") as caught:
        torch.ones(3, requires_grad=True).square().backward()
    assert not [entry for entry in caught.traceback if usercode.is_ours(str(entry.path))]


def test_with_an_optimizer_the_backward_pass_costs_nothing_after_the_first_step():
    with nbmonitor.monitor():
        assert torch.autograd._tensor_or_tensors_to_tuple is not UNWRAPPED
        train(DataLoader(Rows(2)))
        assert torch.autograd._tensor_or_tensors_to_tuple is UNWRAPPED


@pytest.mark.alone
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_plain_tensors_beside_a_gpu(gpu, device):
    w = torch.ones(3, device=device, requires_grad=True)
    with nbmonitor.monitor() as monitor:
        for _ in range(80):
            w.square().sum().backward()
            descend([w])
            torch.cuda._sleep(20_000_000)
            torch.cuda.synchronize()
    run = only_run(monitor)
    if device == "cpu":
        assert run["verdict"] == "not-on-gpu"
        assert finding(run, "model-on-cpu")["fix"].startswith('Give each weight `device="cuda"` where it is made')
    else:
        assert (run["verdict"], codes(run["findings"], alarms_only=True)) == ("compute-bound", [])


@pytest.mark.alone
def test_on_a_gpu_the_loop_over_the_weights_is_no_loop_over_examples(gpu):
    model, x = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3))).cuda(), torch.ones(1, 4).cuda()
    with nbmonitor.monitor() as monitor:
        for _ in turns(2):
            model(x).sum().backward()
            for weight in [*model.parameters()] * 10:
                weight.data -= 1e-9 * weight.grad
    (run,) = monitor._engine.recording().runs
    assert (run.total.updates > 0, run.models[0].is_loose, run.work.inner_loop) == (True, False, None)
    assert run.total.loop["optimizer"] > run.total.loop.get("forward", 0)
