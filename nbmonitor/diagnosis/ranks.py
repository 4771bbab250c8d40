"""The ranks of one job, set against each other. Only shares of time are compared, so their clocks may differ."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

from nbmonitor.diagnosis import trend
from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.recording.records import Recording, Run

SAME_PACE = 1.25  # a judgement: ranks whose paces differ by more than this do not wait for each other
STRAGGLING = 0.1  # a judgement: how much more of their time the others must wait than the rank that is blamed


def analysis_of(recording: Recording, run: Run, recent: bool = False) -> RunAnalysis:
    """Of a job, that of the rank whose verdict is the job's. With `recent`, only of a live run's last seconds."""
    points = trend.between(recording.points, run.start_s, run.end_s)
    if peers := _each_rank(run, recent):
        lead = _leading(peers)
        return replace(lead, run=replace(lead.run, name=run.name, ranks=run.ranks), points=points, peers=peers)
    after_gpu = (first := recording.first_gpu_training) is not None and first.id < run.id
    tally = (recent and run.recent) or run.total
    return RunAnalysis(recording.machine, run, tally, after_gpu_training=after_gpu, points=points)


def _each_rank(job: Run, recent: bool) -> tuple[RunAnalysis, ...]:
    several = len(job.ranks) > 1
    peers = [
        RunAnalysis(rank.machine, run, (recent and run.recent) or run.total, rank=rank.number if several else None)
        for rank in job.ranks
        if (run := rank.run)
    ]
    if in_lockstep(peers):
        # While one rank stands idle for data or other code, the others wait for it, however busy they look.
        least = min(map(_computing_or_exchanging, peers))
        peers = [replace(peer, kept_waiting=_computing_or_exchanging(peer) - least) for peer in peers]
    return tuple(peers)


def in_lockstep(peers: Sequence[RunAnalysis]) -> bool:
    if len(peers) < 2 or not all(peer.enough_seen and peer.steps and peer.tally.active_s for peer in peers):
        return False
    paces = [peer.steps / peer.tally.active_s for peer in peers]
    return max(paces) <= SAME_PACE * min(paces)


def _computing_or_exchanging(analysis: RunAnalysis) -> float:
    return analysis.share((analysis.time.compute or 0.0) + analysis.time.unmeasured + (analysis.exchange_s or 0.0))


def exchange_share(analysis: RunAnalysis) -> float:
    return analysis.share(analysis.exchange_s)


def usual_among_others(peers: Sequence[RunAnalysis], one: RunAnalysis, share: Callable[[RunAnalysis], float]) -> float:
    return statistics.median(share(peer) for peer in peers if peer is not one)


def straggler(peers: tuple[RunAnalysis, ...]) -> RunAnalysis | None:
    """The rank that waits least, if the others typically wait much longer."""
    if not in_lockstep(peers):
        return None
    slowest = min(peers, key=exchange_share)
    usual = usual_among_others(peers, slowest, exchange_share)
    return slowest if usual - exchange_share(slowest) >= STRAGGLING else None


def _leading(peers: tuple[RunAnalysis, ...]) -> RunAnalysis:
    """The rank that holds the job up, or else the first unless another is worse off."""
    worst_off = max(peers, key=lambda peer: round(peer.data_share + peer.share(peer.own_host_s), 1))
    return next((peer for peer in peers if peer.misses_gpu), None) or straggler(peers) or worst_off
