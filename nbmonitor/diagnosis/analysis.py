"""The verdict that follows from a breakdown, and which of its costs are worth advice."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from nbmonitor.diagnosis import trend, words
from nbmonitor.diagnosis.breakdown import Breakdown
from nbmonitor.diagnosis.lines import DRAWS, LineCost, place_of
from nbmonitor.diagnosis.loader_wait import LoaderWait
from nbmonitor.diagnosis.results import DATA_LIMIT, HOST_LIMIT, Severity, Verdict
from nbmonitor.recording import series
from nbmonitor.recording.timeline import Point

# All of these are judgements.
WORTH_ADVICE = 0.08  # the least share of the run that a cost must have
MIN_SECONDS, MIN_STEPS = 1.0, 10  # the least that a verdict may rest on
LONG_STEPS_S = 4.0  # or two steps, if they take this long
SIDE_JOB_S = 30.0  # the longest CPU job that is taken to be on purpose, after training on a GPU
GPU_AT_WORK = 0.1  # the least utilisation that counts as work
LEAST_READ = 0.2  # the least share of the gaps that has to have readings
MARGIN = 0.04  # how far past its limit a live verdict stands, so that one near the limit does not flicker


@dataclass(frozen=True)
class RunAnalysis(Breakdown):
    after_gpu_training: bool = False
    points: Sequence[Point] = ()  # of the whole run
    rank: int | None = None
    peers: tuple[RunAnalysis, ...] = ()  # every rank of its job that trained, itself included
    held_verdict: Verdict | None = None  # a live view's, which stands in for the one that the figures give

    @cached_property
    def verdict(self) -> Verdict:
        return self.held_verdict or self.judge()

    def judge(self, standing: Verdict | None = None) -> Verdict:
        """What the figures say, with a margin in favour of the verdict that is on show."""
        if self.misses_gpu:
            return "not-on-gpu"
        if self.run.has_no_steps:
            return "host-bound" if self.leaves_gpus_idle else "unknown"
        if not (self.enough_seen and self.run.model_ran) or (self.run.unseen and self.data_share < DATA_LIMIT):
            return "unknown"
        is_sure = standing == "waiting-for-data" or self.data_share - self.share(self._feeding_error_s) >= DATA_LIMIT
        shares: dict[Verdict, float] = {"waiting-for-data": self.data_share * is_sure, "host-bound": self.host_share}
        if standing in shares:
            shares[standing] += MARGIN
        limits = {"waiting-for-data": DATA_LIMIT, "host-bound": HOST_LIMIT}
        if passed := [verdict for verdict, share in shares.items() if share >= limits[verdict]]:
            return max(passed, key=shares.__getitem__)
        # Where the model's work cannot be seen at all, the headline speaks only of the wait for data.
        is_visible = self.device == "CPU" and not self.run.is_opaque
        could_be_host_bound = self.share(self.time.unmeasured) + self.host_share >= HOST_LIMIT + MARGIN
        return "unknown" if is_visible and could_be_host_bound else "compute-bound"

    @property
    def whole(self) -> RunAnalysis:
        """The same run from its start."""
        return self if self.tally is self.run.total else replace(self, tally=self.run.total)

    @cached_property
    def enough_seen(self) -> bool:
        total = self.run.total
        are_long = self.run.steps >= 2 and total.active_s >= LONG_STEPS_S
        return are_long or (total.active_s >= MIN_SECONDS and max(total.batches, self.run.steps) >= MIN_STEPS)

    @cached_property
    def leaves_gpus_idle(self) -> bool:
        shares = [trend.mean_share(self.points, series.of_gpu(gpu.slot, series.GPU_UTIL)) for gpu in self.machine.gpus]
        return bool(shares) and all(share is not None and share < GPU_AT_WORK for share in shares)

    @property
    def cards_take_turns(self) -> bool:
        shares = [self.busy_share_of(gpu) or 0.0 for gpu in self.gpus_in_use]
        return self.run.is_split and GPU_AT_WORK <= sum(shares) <= 1 + GPU_AT_WORK

    @cached_property
    def idle_between_s(self) -> float | None:
        """How long the GPU stood idle in the gaps between passes, over the whole run."""
        total, busy = self.run.total, self.whole.gpu_busy_share
        names = [series.of_gpu(gpu.slot, series.GPU_UTIL) for gpu in self.gpus_in_use]
        overall = self.together([trend.mean_share(self.points, name) for name in names])
        if overall is None or busy is None:
            return None
        if not total.between_s:
            return 0.0
        # Code that keeps the GIL can cost the gaps most of their readings, so those that there are stand for the rest.
        read_s = min(total.elapsed_s, max(trend.seconds_read(self.points, name) for name in names))
        read_between_s = read_s - (total.elapsed_s - total.between_s)
        if read_between_s < LEAST_READ * total.between_s:
            return None
        busy_between = max(0.0, overall * read_s - busy * total.active_s) / read_between_s
        return total.between_s * max(0.0, 1 - busy_between)

    @property
    def cores_sentence(self) -> str:
        cores, ranks = words.cores(self.machine.cores), self.machine.ranks_here
        return f"This machine has {cores}" + f", shared by {ranks} ranks" * (ranks > 1)

    @cached_property
    def runs_on_cpu(self) -> bool:
        """A real job, not a trial call, whose weights are all on the CPU and are not streamed from there."""
        streamed = any(model.offloaded for model in self.run.models) and any(
            (self.busy_share_of(gpu) or 0.0) >= GPU_AT_WORK for gpu in self.machine.gpus
        )
        return self.run.on_cpu and self.enough_seen and not streamed

    @property
    def misses_gpu(self) -> bool:
        machine = self.machine
        on_offer = bool(machine.gpus or (machine.service and not machine.has_tpu))
        is_side_job = self.after_gpu_training and self.run.total.elapsed_s < SIDE_JOB_S
        return self.runs_on_cpu and on_offer and not is_side_job

    def could_cache(self, wait: LoaderWait) -> bool:
        return not (self.run.loads_data_once or wait.loader.own_cache)

    def waits_for_helpers(self, wait: LoaderWait) -> bool:
        """Whether a loader with no workers of torch's is blocked while other threads or processes compute."""
        load = wait.tally.usual_load
        if wait.loader.num_workers or load.wall_s <= 0:
            return False
        has_workers = any(loader.num_workers for loader in self.run.loaders.values())
        children = 0.0 if has_workers else self.tally.mean(series.CPU_WORKERS) or 0.0  # in cores
        blocked_s = load.wall_s - load.cpu_s - load.queued_s
        return blocked_s > load.cpu_s and load.helper_cpu_s + children * load.wall_s >= blocked_s / 2

    @property
    def _feeding_error_s(self) -> float:
        """Those lines are only sampled, and a few samples can pass a limit by chance."""
        error = self.tally.sampling_error(self.feeding_s / max(self.stepping_s, 1e-9))
        return min(self.feeding_s, error * self.stepping_s)

    @property
    def unjitted_lines(self) -> list[LineCost]:
        """Those that make batches count as loading instead."""
        return [line for line in self.host_lines if line.site.kind == "unjitted" and not line.site.feeds_model]

    def calls_model(self, line: LineCost) -> bool:
        return self.run.work.call is not None and line.place == place_of(self.run.work.call)

    def is_around_model(self, line: LineCost) -> bool:
        """Whether it is the line from which a library, such as a pipeline, does its own work and calls the model."""
        return bool(self.run.work.through and line.site.call) and self.calls_model(line)

    def for_each_step(self, seconds: float) -> str:
        turns, turn = (self.steps, "step") if self.steps else (max(1, self.tally.batches), "batch")
        return f"{words.duration(seconds / turns)} a {turn}"

    def part_of_run(self, seconds: float) -> str:
        """With warm-up and gaps, as the time split and every gain have it."""
        return f"{words.percent(seconds / max(self.tally.elapsed_s, 1e-9))} of the run"

    def title_of(self, wait: LoaderWait) -> str:
        return f"Waiting for {wait.loader.label} takes {self.part_of_run(wait.total_s)}"

    @property
    def severity_in_loop(self) -> Severity:
        """The resolver grades a warning by its gain. A brief test that draws its results is run for those pictures."""
        slowest = self.host_lines[0].site if self.host_lines else None
        shows_results = self.run.is_brief_test and slowest and re.match(DRAWS, slowest.call or slowest.callee or "")
        return "info" if self.verdict == "compute-bound" or shows_results else "warning"

    @property
    def runs_a_model(self) -> bool:
        """For long enough to judge its work."""
        return self.enough_seen and self.verdict not in ("unknown", "not-on-gpu")

    def is_worth_advice(self, cost_s: float) -> bool:
        return self.verdict != "unknown" and self.share(cost_s) >= WORTH_ADVICE

    @cached_property
    def costly_waits(self) -> list[LoaderWait]:
        """The loaders worth advice. On a healthy run there are none."""
        starved = self.data_share >= DATA_LIMIT and self.verdict in ("host-bound", "not-on-gpu")
        if self.verdict != "waiting-for-data" and not starved:
            return []
        blamed = self.waits[:1] if self.waits and self.waits[0].total_s >= self.feeding_s else []
        return blamed + [wait for wait in self.waits[len(blamed) :] if self.is_worth_advice(wait.total_s)]
