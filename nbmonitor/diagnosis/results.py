"""What diagnosis says, as plain data: the typed objects behind the JSON, and the report that the views draw."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from nbmonitor.recording.records import Location, Recording, Run

Severity = Literal["critical", "warning", "info"]
Verdict = Literal["not-on-gpu", "waiting-for-data", "host-bound", "compute-bound", "unknown"]

# The shares of a run from which it is waiting for data, or host-bound. Judgements of what is worth a user's time.
DATA_LIMIT, HOST_LIMIT = 0.15, 0.30
# The findings about work that a busy device does in vain, each as a headline names it.
WASTE = {
    "padding": "padding",
    "one-at-a-time": "examples run one at a time",
    "no-kv-cache": "generation with no cache",
    "needless-gradients": "needless gradients",
    "needless-checkpointing": "needless checkpointing",
    "frequent-evaluation": "frequent evaluation",
    "recompiling": "recompiling",
    "repeated-predict": "many small calls of predict",
    "emulated-bf16": "emulated bfloat16",
    "offloaded-layers": "offloaded layers",
}


@dataclass(frozen=True)
class Speedup:
    """For the whole run."""

    expected: float
    low: float
    high: float


@dataclass(frozen=True)
class Finding:
    """Code in the three texts stands between backticks."""

    code: str = field(default="", kw_only=True)  # the name of its rule, unless the rule gives another
    severity: Severity
    title: str
    evidence: str
    fix: str
    loader: str | None = None
    rank: int | None = None
    location: Location | None = None
    settings: dict[str, Any] | None = None
    speedup: Speedup | None = None
    cause: str = ""  # shared by the findings that are ways to mend one thing
    snippet: str | None = None


@dataclass(frozen=True)
class TimeSplit:
    """Seconds. The parts that are not None add up to the stretch's length."""

    data: float | None
    worker_start: float | None
    compute: float | None
    host: float | None
    warmup: float
    between: float
    unmeasured: float = 0.0  # not seen to be any of the others


@dataclass(frozen=True)
class Activities:
    """Seconds. They add up to the whole cell, block or script."""

    preparing: float
    training: float
    evaluating: float
    other: float


@dataclass(frozen=True)
class ActivityLine:
    activity: str
    location: Location | None
    source: str
    seconds: float


@dataclass(frozen=True)
class Comparison:
    before: str  # the earlier run's name
    unit: str  # "tokens/s" for generated text, else "samples/s", or "steps/s" where those are not known
    rate_before: float
    rate_after: float
    finding: str | None  # the code of the advice that seems to have been followed
    predicted: Speedup | None  # that advice's gain, as a gain in this rate
    # Where much more was done before the first batch than last time: how long that took, the gain if it is counted,
    # and the passes over the data after which the higher rate has made up for it.
    one_time_s: float | None = None
    gain_with_one_time: float | None = None
    pays_after_epochs: float | None = None
    with_pauses: bool = False  # the rates count warm-up and the gaps between passes

    @property
    def gain(self) -> float:
        return self.rate_after / self.rate_before


@dataclass(frozen=True)
class LoaderSummary:
    name: str
    batches: int
    wait_s: float
    num_workers: int
    queue_mean: float | None
    queue_capacity: int | None
    worker_start_s: float
    samples: int | None
    batches_per_s: float | None  # while the loop was on this loader
    samples_per_s: float | None


@dataclass(frozen=True)
class GpuSummary:
    index: int
    name: str | None
    util_mean: float | None
    idle_for_data_s: float | None


@dataclass(frozen=True)
class LineSummary:
    location: Location | None
    source: str | None
    call: str | None
    loader: str | None
    idle_s: float
    share_of_loading: float | None


@dataclass(frozen=True)
class RankSummary:
    rank: int
    fate: str | None
    steps: int | None = None
    verdict: Verdict = "unknown"
    duration_s: float | None = None
    time_s: TimeSplit | None = None
    exchange_s: float | None = None


@dataclass(frozen=True)
class RunSummary:
    name: str
    duration_s: float
    steps: int
    verdict: Verdict
    headline: str
    time_s: TimeSplit
    steps_per_s: float | None
    batches_per_s: float | None
    samples_per_s: float | None
    loaders: list[LoaderSummary]
    gpus: list[GpuSummary]
    findings: list[Finding]
    gpu_lost_s: float | None
    compute_s: dict[str, float] | None
    lines: list[LineSummary]
    exchange_s: float | None
    rank: int | None  # the one that the figures above are about
    ranks: list[RankSummary]
    total_s: float
    activities_s: Activities
    activity_lines: list[ActivityLine]
    tokens_per_s: float | None
    comparison: Comparison | None = None

    @property
    def wastes_work(self) -> bool:
        return any(each.code in WASTE and each.severity != "info" for each in self.findings)


@dataclass(frozen=True)
class Summary:
    findings: list[Finding]
    runs: list[RunSummary]
    notes: list[str]
    ended_abruptly: bool

    def to_dict(self) -> dict[str, Any]:
        return {"format": 1, **asdict(self)}


@dataclass(frozen=True)
class JudgedRun:
    record: Run
    summary: RunSummary
    findings: list[Finding]  # the muted ones too
    failed_rules: list[str]

    @property
    def advice(self) -> list[Finding]:
        """Every way to mend each cause that is worth an alarm."""
        causes = {finding.cause for finding in self.findings if finding.severity != "info"}
        return [finding for finding in self.findings if finding.speedup and finding.cause in causes]


@dataclass(frozen=True)
class Report:
    """Everything that the views say about a recording at one moment."""

    recording: Recording
    latest: JudgedRun | None
    shown: JudgedRun | None  # the latest, unless the user has chosen another or it was only a brief test
    findings: list[Finding]  # those of that run and those of no run, in order
    notes: list[str]
    others: list[JudgedRun]  # newest first
    left_out: int  # how many runs are older than those
    is_chosen: bool = False

    @property
    def run(self) -> RunSummary | None:
        return self.shown.summary if self.shown else None
