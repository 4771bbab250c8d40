"""Finds the files of one job, and makes one run of its ranks' recordings."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from nbmonitor.errors import UserError
from nbmonitor.recording import file
from nbmonitor.recording.membership import Membership
from nbmonitor.recording.records import Machine, Rank, Recording, Run
from nbmonitor.recording.tally import Tally


def files_of(job: str, newest_first: Iterable[Path]) -> dict[int, Path]:
    """By rank, from each node's latest launch. Times are compared only between the files of one node."""
    launches: dict[str, str] = {}
    found: dict[int, Path] = {}
    for path in newest_first:
        member: Membership | None = None
        with contextlib.suppress(UserError):
            member = file.read_header(path).member
        if member and member.job == job and launches.setdefault(member.node, member.launch) == member.launch:
            found.setdefault(member.rank, path)
    return found


def job_run(recordings: dict[int, Recording], ranks: int) -> Run:
    going_on = any(each.running and not each.ended_abruptly for each in recordings.values())
    members = tuple(
        Rank(number, each.machine, each.latest, "ended abruptly" if each.ended_abruptly else each.failure)
        if (each := recordings.get(number))
        else Rank(number, Machine(), None, None if going_on else "left no recording here")
        for number in range(ranks)
    )
    runs = [member.run for member in members if member.run]
    first = next((run for run in runs if run.live), runs[0] if runs else Run(1, "the job", 0.0, Tally()))
    return replace(first, ranks=members)
