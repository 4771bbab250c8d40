import re

import pytest


@pytest.mark.alone
def test_the_demo_is_starved_and_then_fixed(python, tmp_path):
    printed = python("-m", "nbmonitor", "demo", "--html", "demo.html").stdout
    assert re.findall(r"\[([a-z-]+)\]$", printed, re.MULTILINE) == ["waiting-for-data", "compute-bound"]
    in_snapshot = re.findall(r'data-nbmonitor-verdict="(.*?)"', (tmp_path / "demo.html").read_text())
    assert in_snapshot == ["compute-bound", "waiting-for-data"]


@pytest.mark.alone
def test_doctor_checks_verdicts_and_says_why_there_is_no_gpu(python):
    printed = python("-m", "nbmonitor", "doctor").stdout
    assert re.search(r"^no +GPU +(no NVIDIA driver|CUDA_VISIBLE_DEVICES)", printed, re.MULTILINE)
    assert len(re.findall(r"^ok +Verdict", printed, re.MULTILINE)) == 2


@pytest.mark.alone
def test_doctor_names_what_a_driver_does_not_report(python, nvml):
    nvml(util1_error=3)
    printed = python("-m", "nbmonitor", "doctor").stdout
    assert re.search(r"^no +GPU cuda:1 +the driver does not report utilisation$", printed, re.MULTILINE)
    assert re.search(r"^ok +Verdict, on the CPU +not-on-gpu", printed, re.MULTILINE)
