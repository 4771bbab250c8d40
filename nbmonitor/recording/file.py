"""The recording's file: a header, then one JSON record a line. docs/recordings.md describes it."""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil

from nbmonitor.errors import UserError
from nbmonitor.recording.codec import decode, encode
from nbmonitor.recording.records import DeviceError, Machine, Recording, Run
from nbmonitor.recording.timeline import Point, Timeline

VERSION = 1
SUFFIX = ".jsonl"
MAX_BYTES = 64 * 2**20
MAX_HEADER_BYTES = 4096
# A writer on another machine cannot be asked whether it lives, only seen to go on writing.
STILL_WRITTEN_S = 15.0


def folder() -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.environ.get("NBMONITOR_DIR") or ".nbmonitor")))


@dataclass(frozen=True)
class Header:
    nbmonitor: int  # the format's version
    started_at: float
    host: str
    pid: int
    process_started_at: float

    @classmethod
    def of_this_process(cls, started_at: float) -> Header:
        return cls(VERSION, started_at, socket.gethostname(), os.getpid(), psutil.Process().create_time())

    def writer_lives(self, path: Path) -> bool:
        if self.host != socket.gethostname():
            return time.time() - path.stat().st_mtime < STILL_WRITTEN_S
        try:
            process = psutil.Process(self.pid)
            same = abs(process.create_time() - self.process_started_at) < 2
            return same and process.status() != psutil.STATUS_ZOMBIE
        except (psutil.Error, ValueError, OverflowError):
            return False


@dataclass(frozen=True)
class State:
    """What is neither a run nor a reading. The last one in a file counts."""

    machine: Machine
    device_error: DeviceError | None = None
    notes: tuple[str, ...] = ()
    running: str | None = None  # the cell, block or script at work
    closed: bool = False


def changes(now: Recording, before: Recording | None) -> Iterator[bytes]:
    """The records that bring a file holding `before` up to `now`, apart from the state."""
    written_s = before.points[-1].end_s if before and before.points else float("-inf")
    yield from (encode({"point": point}) for point in now.points if point.end_s > written_s)
    written = {run.id: run for run in before.runs} if before else {}
    for run in now.runs:
        if written.get(run.id) is not run:
            yield encode({"run": replace(run, recent=None, batches_left=None)})


def read_header(path: Path) -> Header:
    try:
        if not path.is_file():
            raise UserError(f"there is no recording at {path}; they are kept in {folder()}")
        with path.open("rb") as file:
            line = file.readline(MAX_HEADER_BYTES)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check its permissions") from None
    try:
        fields = json.loads(line)
        version = fields["nbmonitor"]
        header = None if version > VERSION else decode(Header, fields)
    except (ValueError, TypeError, KeyError, RecursionError):
        cut = b'{"nbmonitor":'.startswith(line[:13]) and not line.endswith(b"\n")
        problem = "was cut off before its first record" if cut else "is not an nbmonitor recording"
        raise UserError(f"{path} {problem}; choose a {SUFFIX} file from {folder()}") from None
    if header is None:
        raise UserError(f"{path} is in format {version}, newer than this nbmonitor reads; upgrade nbmonitor")
    return header


def read(path: Path) -> Recording:
    header = read_header(path)
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES >> 20} MiB, which no recording is; choose another file")
    lines = [line for line in path.read_bytes().splitlines()[1:] if line.strip()]
    state, timeline, runs, damaged = State(Machine()), Timeline(), {}, []
    for number, line in enumerate(lines, 1):
        try:
            record: dict[str, Any] = json.loads(line)
            if "point" in record:
                timeline.add(decode(Point, record["point"]))
            elif "run" in record:
                run = decode(Run, record["run"])
                runs[run.id] = run
            elif "state" in record:
                state = decode(State, record["state"])
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            damaged.append(number)
    notes = list(state.notes)
    if len(lines) in damaged:
        damaged.pop()
        notes.append("The last record was cut off, and is left out.")
    if damaged:
        notes.append(f"Damaged records are left out: {len(damaged)}, from line {damaged[0] + 1}.")
    abrupt = not state.closed and not header.writer_lives(path)
    return Recording(
        started_at=header.started_at,
        machine=state.machine,
        runs=tuple(runs[key] for key in sorted(runs)),
        points=timeline.points(),
        device_error=state.device_error,
        notes=tuple(notes),
        ended_abruptly=abrupt,
        running=None if state.closed else state.running,
    )


def recordings_in(place: Path) -> list[Path]:
    """Newest first. Their names begin with the time."""
    return sorted(place.glob(f"*{SUFFIX}"), reverse=True)
