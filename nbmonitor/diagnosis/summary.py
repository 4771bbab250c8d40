"""The way from a recording to its summary or its report: breakdown, rules, resolver."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice

from nbmonitor.diagnosis import comparison, resolver, rules
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.notes import beyond_the_checks, brief_test, long_cell, notes_on
from nbmonitor.diagnosis.ranks import analysis_of
from nbmonitor.diagnosis.results import Comparison, Finding, JudgedRun, Report, Summary, Verdict
from nbmonitor.diagnosis.run_summary import summarize_run
from nbmonitor.errors import UserError
from nbmonitor.faults import raise_if_users
from nbmonitor.recording.records import Recording, Run

SETTLE_S = 2.0  # a judgement: how long a new live verdict has to last before it replaces the one on show


def summarize(recording: Recording) -> Summary:
    return Diagnoser().summary(recording)


class Diagnoser:
    """Judges the recordings of one monitor. It remembers what is muted, the finished runs and the live verdict."""

    def __init__(self, on_fault: Callable[[str, Exception], None] = lambda _, error: raise_if_users(error)) -> None:
        self._on_fault = on_fault
        self._muted: frozenset[str] = frozenset()
        self._finished: tuple[object, dict[int, JudgedRun]] = (None, {})  # with the machine and muting that they assume
        self._live_id: int | None = None
        self._standing: Verdict = "unknown"
        self._doubted_at_s: float | None = None

    def mute(self, code: str) -> None:
        if code not in rules.RULES:
            raise UserError(f"there is no finding {code!r}; choose from {', '.join(sorted(rules.RULES))}")
        self._muted |= {code}

    def unmute(self, code: str) -> None:
        if code not in self._muted:
            raise UserError(
                f"{code!r} is not muted; the muted findings are: {', '.join(sorted(self._muted)) or 'none'}"
            )
        self._muted -= {code}

    def forget(self) -> None:
        self._finished = (None, {})

    def summary(self, recording: Recording) -> Summary:
        runs = [self.judged(recording, run) for run in recording.runs]
        findings, failures = self._outside_runs(recording, runs)
        notes = notes_on(recording, recording.latest) + failures
        return Summary(findings, [run.summary for run in runs], notes, recording.ended_abruptly)

    def report(self, recording: Recording, others: int = 0, chosen: int | None = None, live: bool = False) -> Report:
        """With up to that many other runs. A `live` one is about the last seconds of a run that goes on."""
        latest = shown = self.judged(recording, recording.latest, live) if recording.latest else None
        picked = next((run for run in recording.runs if run.id == chosen), None) if chosen else None
        if picked and picked is not recording.latest:
            shown = self.judged(recording, picked, live)
        elif latest and not picked:
            shown = self._training_before_tests(recording, latest) or latest
        newest = [run for run in recording.runs[: -others - 3 : -1] if shown and run is not shown.record]
        listed = [run for run in newest if not (live and run.recent)]
        known = self._known(recording)  # read directly, so that an old notebook's runs cost next to nothing
        past = [
            old if (old := known.get(run.id)) and old.record is run else self.judged(recording, run)
            for run in listed[:others]
        ]
        general, failures = self._outside_runs(recording, [shown] if shown else [])
        findings = resolver.ranked(general + (shown.summary.findings if shown else []))
        says_why = any(finding.code in resolver.SAY_WHY_NO_GPU for finding in findings)
        notes = notes_on(recording, shown.record if shown else None, not says_why)
        if latest and shown is not latest and not picked:
            notes.insert(0, brief_test(latest))
        if shown and not picked and (newest_run := recording.runs[-1]) is not shown.record and newest_run.has_no_steps:
            notes.insert(0, long_cell(self.judged(recording, newest_run), recording.machine.accelerator))
        notes += beyond_the_checks(shown)
        left_out = len(recording.runs) - len(past) - bool(shown) - (len(newest) - len(listed))
        return Report(recording, latest, shown, findings, notes + failures, past, left_out, bool(picked))

    def _training_before_tests(self, recording: Recording, latest: JudgedRun) -> JudgedRun | None:
        """A test of the model that found nothing does not replace the verdict on its training."""
        earlier = (self.judged(recording, run) for run in recording.runs_before(latest.record) if run.trains)
        for judged in islice(chain([latest], earlier), comparison.LOOK_BACK_RUNS):
            run, summary = judged.record, judged.summary
            if run.total.updates:
                return judged
            has_warning = any(finding.severity != "info" for finding in summary.findings)
            if run.live or run.ranks or has_warning or not run.is_brief_test:
                return None
        return None

    def compare(self, recording: Recording, words: list[str]) -> tuple[JudgedRun, JudgedRun, Comparison | None]:
        before, after = (self.judged(recording, run) for run in comparison.choose_two(recording, words))
        return before, after, comparison.compare(before, after)

    def judged(self, recording: Recording, run: Run, live: bool = False) -> JudgedRun:
        """With before and after, if the last run of the same work had advice to follow."""
        known = self._known(recording)
        if (judged := known.get(run.id)) and judged.record is run:
            return judged
        judged = self._judge(
            run, self._held_still(recording, run) if live and run.live else analysis_of(recording, run)
        )
        if not run.live or judged.summary.verdict != "unknown":
            before = self._last_with_a_verdict(recording, run)
            compared = comparison.compare(before, judged) if before and before.advice else None
            if compared and comparison.is_telling(judged, compared.gain):
                judged = replace(judged, summary=replace(judged.summary, comparison=compared))
        if not run.live:
            known[run.id] = judged
        return judged

    def _last_with_a_verdict(self, recording: Recording, run: Run) -> JudgedRun | None:
        """Of the earlier runs of the same work. So a try that crashed at once is passed over."""
        for earlier in comparison.predecessors(recording, run):
            before = self._known(recording).get(earlier.id)
            if not before or before.record is not earlier:
                before = self._judge(earlier, analysis_of(recording, earlier))
            if before.summary.verdict != "unknown" or before.advice:
                return before
        return None

    def _known(self, recording: Recording) -> dict[int, JudgedRun]:
        finished = self._finished
        if finished[0] != (assumed := (recording.machine, self._muted)):
            finished = self._finished = (assumed, {})
        return finished[1]

    def _judge(self, run: Run, analysis: RunAnalysis) -> JudgedRun:
        failed: list[str] = []
        found = resolver.without_replaced(rules.on_run(analysis, self._noting(failed)), analysis)
        with_muted = resolver.ranked(found)
        return JudgedRun(
            run, summarize_run(analysis, resolver.ranked(found, self._muted), with_muted), with_muted, failed
        )

    def _held_still(self, recording: Recording, run: Run) -> RunAnalysis:
        """The last seconds of a live run, under a verdict that changes only when another has lasted."""
        analysis = analysis_of(recording, run, recent=True)
        if run.id != self._live_id:
            self._live_id, self._standing = run.id, "unknown"
        fresh = analysis.judge(self._standing)
        if fresh == self._standing:
            self._doubted_at_s = None
        elif self._doubted_at_s is None:
            self._doubted_at_s = run.end_s
        settled = self._doubted_at_s is not None and run.end_s - self._doubted_at_s >= SETTLE_S
        if settled or self._standing == "unknown":
            self._standing, self._doubted_at_s = fresh, None
        return analysis if analysis.verdict == self._standing else replace(analysis, held_verdict=self._standing)

    def _outside_runs(self, recording: Recording, runs: list[JudgedRun]) -> tuple[list[Finding], list[str]]:
        """The findings of no run, and a note on each rule that failed there or in `runs`, unless a monitor has one."""
        failed = [part for run in runs for part in run.failed_rules]
        findings = resolver.ranked(rules.on_recording(recording, self._noting(failed)), self._muted)
        untold = (part for part in dict.fromkeys(failed) if not any(note.startswith(part) for note in recording.notes))
        return findings, [f"{part} failed, so its finding may be missing." for part in untold]

    def _noting(self, failed: list[str]) -> rules.OnFault:
        def note(code: str, error: Exception) -> None:
            failed.append(f"The rule {code}")
            self._on_fault(failed[-1], error)

        return note
