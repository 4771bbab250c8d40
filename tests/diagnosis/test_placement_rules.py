import pytest

from nbmonitor.diagnosis.summary import summarize
from nbmonitor.recording.records import DeviceError, Side
from tests.support.recordings import judged, machine, recording, run

PLACEMENT = ("accelerator-off", "cpu-only-build", "model-on-cpu", "tensors-on-cpu", "gpu-unused")


def placement(summary):
    found = [(each["code"], each["severity"]) for each in summary["findings"] if each["code"] in PLACEMENT]
    return summary["verdict"], found


@pytest.mark.parametrize(
    ("on", "verdict", "found"),
    [
        (machine(0), "compute-bound", [("accelerator-off", "info")]),
        (machine(0, service="Kaggle"), "not-on-gpu", [("accelerator-off", "critical")]),
        (machine(0, service="Colab", torch_has_cuda=False), "not-on-gpu", [("accelerator-off", "critical")]),
        (machine(0, service="Kaggle", has_tpu=True), "compute-bound", []),
        (machine(0, service="Kaggle", hidden_gpus=2), "not-on-gpu", [("gpu-unused", "critical")]),
        (machine(0, hidden_gpus=2), "compute-bound", [("gpu-unused", "info")]),
        (machine(1, torch_has_cuda=False), "not-on-gpu", [("cpu-only-build", "critical")]),
        (machine(2), "not-on-gpu", [("model-on-cpu", "critical")]),
    ],
)
def test_a_model_on_the_cpu(on, verdict, found):
    assert placement(judged(run(device="cpu"), on=on)) == (verdict, found)


@pytest.mark.parametrize(("service", "click"), [("Kaggle", "Accelerator"), ("Colab", "Change runtime type")])
def test_where_to_click(service, click):
    assert click in judged(run(device="cpu"), on=machine(0, service=service))["findings"][0]["fix"]


def test_not_on_gpu_outranks_waiting_and_needs_few_slow_steps():
    assert judged(run(wait_s=90, device="cpu"))["verdict"] == "not-on-gpu"
    assert judged(run(60, steps=3, device="cpu"))["verdict"] == "not-on-gpu"
    assert placement(judged(run(0.2, steps=1, device="cpu"))) == ("unknown", [])


@pytest.mark.parametrize(
    ("seconds", "verdict", "severity"), [(29, "compute-bound", "info"), (31, "not-on-gpu", "critical")]
)
def test_a_cpu_run_after_training_on_cuda(seconds, verdict, severity):
    summary = judged(run(util=90), run(seconds, device="cpu", id=2))
    assert placement(summary) == (verdict, [("model-on-cpu", severity)])


@pytest.mark.parametrize(("second_util", "found"), [(0, [("gpu-unused", "info")]), (80, [])])
def test_a_second_gpu(second_util, found):
    assert placement(judged(run(util=(90, second_util)), on=machine(2))) == ("compute-bound", found)


@pytest.mark.parametrize(("start_s", "findings"), [(0.0, 1), (300.0, 0)])
def test_a_device_error_is_forgotten_once_training_works(start_s, findings):
    mismatch = DeviceError("cell 3", 200.0, (Side("x", "cpu"), Side("model", "cuda:0", True)), None, "")
    assert len(summarize(recording(run(start_s=start_s), device_error=mismatch)).findings) == findings
