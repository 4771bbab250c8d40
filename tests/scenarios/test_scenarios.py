import pytest

from nbmonitor.diagnosis.summary import summarize
from tests.scenarios import scenarios
from tests.scenarios.running import mistakes, recording_of

SCENARIOS = scenarios()

pytestmark = pytest.mark.alone


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_answer(name):
    recording = recording_of(name)
    (run,) = summarize(recording).runs
    assert mistakes(run, SCENARIOS[name].EXPECT) == [], run
    assert recording.notes == ()
    for finding in run.findings:
        if finding.severity != "info":
            assert 1 <= finding.speedup.low <= finding.speedup.expected <= finding.speedup.high


@pytest.mark.parametrize("name", ["pandas_lookup", "rows_in_memory", "workers_restarted", "anomaly_detection"])
def test_the_fix_ends_the_finding(name):
    (run,) = summarize(recording_of(name, fixed=True)).runs
    assert SCENARIOS[name].EXPECT.first not in [each.code for each in run.findings if each.severity != "info"]


def test_a_slow_validation_loader_is_the_only_one_blamed():
    (run,) = summarize(recording_of("slow_validation")).runs
    assert {finding.loader for finding in run.findings} - {None} == {"val_loader"}
