"""Are the verdicts, the first findings and the predicted gains right? Run: python -m benchmarks.accuracy

Each workload in tests/scenarios is watched once. Then its top fix is applied, and so is any advice about
DataLoader settings. The runs before and after are timed in turn with no monitor, and the median ratio is the gain.
"""

import argparse
import operator
import pickle
import statistics
import sys
from pathlib import Path

import torch

import nbmonitor
from nbmonitor.diagnosis.summary import Diagnoser, summarize
from nbmonitor.views.text import gain, table
from tests.gpu import judging
from tests.gpu.workloads import WORKLOADS
from tests.scenarios import scenarios
from tests.scenarios.held_out import HELD_OUT
from tests.scenarios.running import mistakes, mistakes_on_card, on_card, recording_of, seconds_of, seconds_on_card
from tests.support import card
from tests.support.card.truth import Truth


def advice_in(run):
    """The top finding, and the others that give settings."""
    causes = {finding.cause for finding in run.findings if finding.severity != "info"}
    alarms = [finding for finding in run.findings if finding.cause in causes and finding.speedup]
    return alarms[:1] + [finding for finding in alarms[1:] if finding.settings]


def measure(name, repeats, simulated=False):
    recording = on_card(name)[0] if simulated else recording_of(name)
    fixes = {each.code: each.settings or {"fixed": True} for each in advice_in(summarize(recording).runs[0])}
    times_s = {code: [] for code in ("as written", *fixes)} if fixes else {}
    for _ in range(repeats):
        for code, seconds in times_s.items():
            seconds.append((seconds_on_card if simulated else seconds_of)(name, **fixes.get(code, {})))
    ratios = {code: map(operator.truediv, times_s["as written"], times_s[code]) for code in fixes}
    return recording, {code: statistics.median(each) for code, each in ratios.items()}


def report(results):
    rows, wrong, gains = (
        [["workload", "verdict", "finding", "predicted", "measured", "wrong"]],
        {},
        {True: [], False: []},
    )
    for name, (recording, measured_gains) in results.items():
        run = summarize(recording).runs[0]
        wrong[name] = mistakes(run, scenarios()[name].EXPECT) if name in scenarios() else []
        tried = [finding for finding in advice_in(run) if finding.code in measured_gains]
        rows += [[name, run.verdict, "", "", "", " ".join(wrong[name])]] * (not tried)
        for place, finding in enumerate(tried):
            measured = measured_gains[finding.code]
            gains[place == 0].append((finding.speedup, measured))
            lead, mistaken = (["", ""], "") if place else ([name, run.verdict], " ".join(wrong[name]))
            rows.append([*lead, finding.code, gain(finding.speedup), f"{measured:.2f}×", mistaken])
    print("\n".join(table(rows)), end="\n\n")
    judged = [name for name in results if name in scenarios()]
    healthy = [name for name in judged if scenarios()[name].EXPECT.first is None]
    for label, kinds, names in (
        ("Verdict right", {"verdict"}, judged),
        ("First finding and line right", {"first", "line"}, [name for name in judged if name not in healthy]),
        ("Healthy runs with no warning", {"first"}, healthy),
    ):
        if names:
            print(f"{label}: {sum(not kinds & set(wrong[name]) for name in names)} of {len(names)}")
    for label, pairs in (("Top fix", gains[True]), ("Other settings advised", gains[False])):
        if pairs:
            error = statistics.median(abs(predicted.expected / measured - 1) for predicted, measured in pairs)
            inside = sum(predicted.low <= measured <= predicted.high for predicted, measured in pairs)
            print(f"{label}: median error {error:.0%}, measured gain inside the range in {inside} of {len(pairs)}")


def report_simulated(names):
    rows, wrong, errors = [["workload", "verdict", "first finding", "data", "compute", "host", "wrong"]], [], []
    for name in names:
        recording, truth = on_card(name)
        run = summarize(recording).runs[0]
        first = next((finding.code for finding in run.findings if finding.severity != "info"), "")
        shares = [f"{100 * share:.0f} ({100 * truth[part]:.0f})" for part, share in judging.shares_of(run).items()]
        wrong.append(mistakes_on_card(name, run, truth))
        errors.append(judging.largest_error(run, truth))
        rows.append([name, run.verdict, first, *shares, " ".join(wrong[-1])])
        print(*rows[-1], file=sys.stderr)
    print("On a SIMULATED card. Shares are in percent, with the truth in brackets.", *table(rows), "", sep="\n")
    for label, kind in (("Verdict", "verdict"), ("Warnings", "first"), ("First line", "line"), ("Shares", "shares")):
        print(f"{label} right: {sum(kind not in each for each in wrong)} of {len(names)}")
    print(
        f"Largest error of a share: median {100 * statistics.median(errors):.1f}, most {100 * max(errors):.1f} points"
    )


def report_long_run(name, minutes):
    """What the live view says of the last seconds, as the run ages and its lines are sampled ever more rarely."""
    function, answer = WORKLOADS[name]
    torch.set_num_threads(1)
    with card.cards(answer.cards) as cards:
        loop = function(5)
        with Truth(cards) as truth, nbmonitor.monitor(record=False) as monitor:
            for age_s in range(5, 60 * minutes + 1, 5):
                loop()
                if age_s == 5 or age_s % 60 == 0:
                    recording = monitor._engine.recording()
                    run = Diagnoser().report(recording, live=True).run
                    true = truth.shares(run.duration_s)
                    line = run.lines[0].idle_s / run.duration_s if run.lines else 0
                    error, wrong = judging.largest_error(run, true), judging.mistakes(run, answer, true)
                    print(f"{name} at {age_s} s: {run.verdict}, first line {line:.0%}, error {100 * error:.1f}", *wrong)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="workloads (default: all)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="store the measurements here; if it exists, judge them again")
    parser.add_argument("--simulated", action="store_true", help="on the simulated card, against its true idle time")
    parser.add_argument(
        "--held-out", action="store_true", help="score the predictions on workloads that are new to them"
    )
    parser.add_argument("--minutes", type=int, help="run the named GPU workloads that long on the simulated card")
    given = parser.parse_args()
    if given.minutes:
        for name in given.names:
            report_long_run(name, given.minutes)
        return
    if given.simulated and not given.held_out:
        report_simulated(given.names or [*WORKLOADS, *scenarios()])
        return
    results = pickle.loads(given.keep.read_bytes()) if given.keep and given.keep.exists() else {}
    for name in given.names or (() if results else HELD_OUT if given.held_out else scenarios()):
        results[name] = measure(name, given.repeats, given.simulated)
        if given.keep:
            given.keep.write_bytes(pickle.dumps(results))
    report(results)


if __name__ == "__main__":
    main()
