"""The breakdown: where the time of a stretch of one run went, and the verdict that follows from it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from nbmonitor.diagnosis import trend, words
from nbmonitor.diagnosis.lines import DRAWS, LineCost, by_line, idle_part, place_of
from nbmonitor.diagnosis.results import DATA_LIMIT, HOST_LIMIT, Finding, Severity, Speedup, TimeSplit, Verdict
from nbmonitor.recording import series
from nbmonitor.recording.records import TPU_KIND, Gpu, Loader, Machine, Run
from nbmonitor.recording.tally import AHEAD, EXCHANGE, HIDDEN, LONG_CALL, PHASES, STREAMING, UNSEEN, LoaderTally, Tally
from nbmonitor.recording.timeline import Point

# All of these are judgements.
WORTH_ADVICE = 0.08  # the least share of the run that a cost must have
FULL_QUEUE = 0.75  # the share of their queue that workers keep filled when nothing waits for them
MIN_SECONDS, MIN_STEPS = 1.0, 10  # the least that a verdict may rest on
MIN_SAMPLED_S = 0.05  # about a dozen samples; fewer cannot split up the loop's time
LONG_STEPS_S = 4.0  # or two steps, if they take this long
SIDE_JOB_S = 30.0  # the longest CPU job that is taken to be on purpose, after training on a GPU
GPU_AT_WORK = 0.1  # the least utilisation that counts as work
LATER_PASSES = 0.2  # the most that a batch takes after the first pass, as a share of before, if the data is then kept
MOSTLY_WAITING = 0.9  # beyond this share, too little of the GPU's work was read to scale from
LEAST_READ = 0.2  # the least share of the gaps that has to have readings
MARGIN = 0.04  # how far past its limit a live verdict stands, so that one near the limit does not flicker


@dataclass(frozen=True)
class LoaderWait:
    """What one loader cost the device."""

    loader: Loader
    tally: LoaderTally
    data_s: float
    start_s: float
    lines: list[LineCost]

    @property
    def waits_for_sampler(self) -> bool:
        return sum(line.share for line in self.lines if line.site.kind == "sampler") >= 0.5

    @property
    def has_full_queue(self) -> bool:
        """Where loading is uneven, it also fills up behind the one batch that is late."""
        ready, room = self.tally.queue.value, self.loader.queue_capacity
        return bool(ready and room and ready >= FULL_QUEUE * room) and not self.holds_back_batches

    @property
    def load_deviation_s(self) -> float:
        """From batch to batch. A slow phase, such as a first epoch from a cold disk, is no unevenness."""
        load, count = self.tally.load, max(1, self.tally.load.batches)
        overall = max(0.0, load.wall_squares / count - (load.wall_s / count) ** 2)
        return math.sqrt(min(overall, load.jump_squares / 2 / count) if load.jump_squares else overall)

    @property
    def holds_back_batches(self) -> bool:
        """Whether the slow batches are slow enough to explain much of the wait."""
        return self.load_deviation_s >= max(self.load_s, self.tally.wait.host_s / max(1, self.tally.batches))

    @property
    def use_s(self) -> float:
        return self.tally.step_s / max(1, self.tally.batches)

    @property
    def load_s(self) -> float:
        """The one figure for how long a batch takes to load, wherever that is done."""
        load = self.tally.usual_load
        if self.loader.num_workers and load.batches > 0 and not self.waits_for_sampler:
            return load.wall_s / load.batches
        return self.tally.wait.host_s / max(1, self.tally.batches)

    @property
    def total_s(self) -> float:
        return self.data_s + self.start_s

    @property
    def restarts_s(self) -> float:
        """The part of `start_s` that workers which stay would not need. They still load each pass's first batch."""
        starts, load = self.tally.worker_starts, self.tally.usual_load
        if self.loader.persistent_workers or starts < 2:
            return 0.0
        first_batch_s = load.wall_s / load.batches if load.batches > 0 else 0.0
        return max(0.0, self.start_s / starts - first_batch_s) * (starts - 1)

    def finding(self, title: str, evidence: str, fix: str, speedup: Speedup, **more: Any) -> Finding:
        """One way to shorten the wait for this loader."""
        more = {"severity": "warning", "cause": f"waiting for {self.loader.name}"} | more
        return Finding(title=title, evidence=evidence, fix=fix, loader=self.loader.name, speedup=speedup, **more)


@dataclass(frozen=True)
class RunAnalysis:
    machine: Machine
    run: Run
    tally: Tally
    after_gpu_training: bool = False
    points: Sequence[Point] = ()  # of the whole run
    rank: int | None = None
    peers: tuple[RunAnalysis, ...] = ()  # every rank of its job that trained, itself included
    kept_waiting: float = 0.0  # the share of its time in the exchange, at least, judging by those ranks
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

    @property
    def steps(self) -> int:
        return self.run.steps_in(self.tally)

    @cached_property
    def enough_seen(self) -> bool:
        total = self.run.total
        are_long = self.run.steps >= 2 and total.active_s >= LONG_STEPS_S
        return are_long or (total.active_s >= MIN_SECONDS and max(total.batches, self.run.steps) >= MIN_STEPS)

    @cached_property
    def leaves_gpus_idle(self) -> bool:
        shares = [trend.mean_share(self.points, series.of_gpu(gpu.slot, series.GPU_UTIL)) for gpu in self.machine.gpus]
        return bool(shares) and all(share is not None and share < GPU_AT_WORK for share in shares)

    @cached_property
    def device(self) -> str:
        kinds = {device.partition(":")[0] for device in self.run.devices} - {"cpu", "meta"}
        return "TPU" if kinds & {"xla", TPU_KIND} else "GPU" if kinds else "CPU"

    @cached_property
    def gpus_in_use(self) -> list[Gpu]:
        return [gpu for gpu in self.machine.gpus if gpu.index in self.run.gpu_indices]

    @property
    def gpu_kind(self) -> str:
        """As the user's code names it: that of the model's GPU, or else of the machine's."""
        return self.machine.gpus[0].kind if self.machine.gpus and not self.gpus_in_use else self.run.gpu_kind

    def busy_share_of(self, gpu: Gpu) -> float | None:
        util = self.tally.mean(series.of_gpu(gpu.slot, series.GPU_UTIL))
        return None if util is None else util / 100

    @cached_property
    def gpu_busy_share(self) -> float | None:
        """NVML says nothing of a run's first second, which often waits more for data than the rest does."""
        busy = self.together([self.busy_share_of(gpu) for gpu in self.gpus_in_use])
        if busy is None or self.device == "TPU":  # whose duty cycle is some seconds old, and so only charted
            return self._sampled_busy_share
        # An earlier release's recording gives the share outright, but of the host's waits.
        stalled_meanwhile, unread = self.tally.mean(series.WAITING), self.tally.readings.get(series.UNREAD_STALL)
        stalled = min(1.0, self.share(self._stalled_s(idle_timed=stalled_meanwhile is None)))
        if unread and unread.value is not None and (part := self.share(unread.weight)) < 1:
            stalled_meanwhile = max(0.0, stalled - part * min(1.0, max(0.0, unread.value))) / (1 - part)
        if stalled_meanwhile is None or stalled_meanwhile > MOSTLY_WAITING:
            return busy
        return min(1.0, busy * (1 - stalled) / (1 - stalled_meanwhile))

    @property
    def _sampled_busy_share(self) -> float | None:
        """JAX's device is asked at every sample."""
        if self.run.framework != "jax" or self.device == "CPU" or not self.is_sampled:
            return None
        waits_s, idle_s = self._stalled_s(idle_timed=False), self._stalled_s(idle_timed=True)
        return min(1.0, self.share(self._sampled_share([HIDDEN]) * (self.tally.active_s - waits_s) + waits_s - idle_s))

    def _stalled_s(self, idle_timed: bool) -> float:
        return sum(each.stalled_s(idle_timed) for name, each in self.tally.loaders.items() if name in self._waited_for)

    @property
    def _waited_for(self) -> set[str]:
        return {name for name, loader in self.run.loaders.items() if not loader.background}

    def together(self, shares: list[float | None]) -> float | None:
        """How much of the time any of the model's cards works. Those that hold different weights take turns."""
        known = [share for share in shares if share is not None]
        return None if not known else min(1.0, sum(known)) if self.run.is_split else max(known)

    @property
    def cards_take_turns(self) -> bool:
        shares = [self.busy_share_of(gpu) or 0.0 for gpu in self.gpus_in_use]
        return self.run.is_split and GPU_AT_WORK <= sum(shares) <= 1 + GPU_AT_WORK

    @property
    def knows_idle_time(self) -> bool:
        """Or else only the host's waits are known, which a device may have worked through."""
        is_asked = self.run.idle_timed or (self.run.framework == "jax" and self.is_sampled)
        return not self.host_runs_ahead or is_asked or self.gpu_busy_share is not None

    @property
    def host_runs_ahead(self) -> bool:
        return self.device != "CPU" or self.run.framework == "jax"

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
    def cores_busy(self) -> float | None:
        main, workers = self.tally.mean(series.CPU_MAIN), self.tally.mean(series.CPU_WORKERS)
        return None if main is None else main + (workers or 0.0)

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

    @cached_property
    def waits(self) -> list[LoaderWait]:
        """The costliest first. On a GPU that is its idle time, which is less than the host's wait."""
        timed = self.run.idle_timed
        costs = {
            name: [max(0.0, each.idle_s if timed else each.host_s) for each in (tally.wait, tally.start)]
            for name, tally in self.tally.loaders.items()
            if name in self._waited_for
        }
        most_s = self.tally.active_s
        if self.gpu_busy_share is not None:  # events see one stream, which may wait while another works
            most_s *= max(0.0, 1 - self.gpu_busy_share)
        total_s = sum(map(sum, costs.values()))
        scale = most_s / total_s if total_s > most_s else 1.0
        waits = [
            LoaderWait(
                self.run.loaders[name],
                self.tally.loaders[name],
                data_s * scale,
                start_s * scale,
                by_line(self._loading_seconds(name), self.run.sites),
            )
            for name, (data_s, start_s) in costs.items()
        ]
        return sorted(waits, key=lambda wait: -wait.total_s)

    def _loading_seconds(self, name: str) -> dict[str, float]:
        """By line. With workers, the loop waits either for their lines or for the sampler's, which it runs itself."""
        loader, tally, sites = self.run.loaders[name], self.tally.loaders[name], self.run.sites
        sampling = {key: each for key, each in tally.lines.items() if key in sites and sites[key].kind == "sampler"}
        if not loader.num_workers:
            return tally.lines or {stage.site: stage.batch_s for stage in loader.stages if stage.batch_s}
        if sum(sampling.values()) >= max(MIN_SAMPLED_S, (tally.wait.host_s + tally.start.host_s) / 2):
            return sampling
        return {key: each for key, each in tally.lines.items() if key not in sampling}

    def could_cache(self, wait: LoaderWait) -> bool:
        return not (self.run.loads_data_once or wait.loader.own_cache)

    def later_wait_s(self, loader: Loader) -> float | None:
        """For each batch after the first pass."""
        total = self.run.total.loaders[loader.name]
        first, later = total.first_pass, total.batches - total.first_pass.weight
        return (total.wait.host_s - first.total) / later if first.weight and later else None

    def is_slow_only_at_first(self, loader: Loader) -> bool:
        """As with a cache of the user's own. Workers would lose that after each pass."""
        if loader.num_workers or loader.is_cached or self.run.loads_data_once:
            return False
        later_s, total = self.later_wait_s(loader), self.run.total.loaders[loader.name]
        if later_s is None:
            return bool(loader.own_cache) and not loader.stages
        still_starves = later_s >= DATA_LIMIT * (later_s + total.step_s / total.batches)
        return later_s < LATER_PASSES * (total.first_pass.value or 0.0) and not still_starves

    def waits_for_helpers(self, wait: LoaderWait) -> bool:
        """Whether a loader with no workers of torch's is blocked while other threads or processes compute."""
        load = wait.tally.usual_load
        if wait.loader.num_workers or load.wall_s <= 0:
            return False
        has_workers = any(loader.num_workers for loader in self.run.loaders.values())
        children = 0.0 if has_workers else self.tally.mean(series.CPU_WORKERS) or 0.0  # in cores
        blocked_s = load.wall_s - load.cpu_s - load.queued_s
        return blocked_s > load.cpu_s and load.helper_cpu_s + children * load.wall_s >= blocked_s / 2

    @cached_property
    def feeding_s(self) -> float:
        """The idle time for lines of the loop that make the model's input. That is loading too."""
        return sum(line.seconds for line in self.host_lines if line.site.feeds_model)

    @property
    def _feeding_error_s(self) -> float:
        """Those lines are only sampled, and a few samples can pass a limit by chance."""
        error = self.tally.sampling_error(self.feeding_s / max(self.stepping_s, 1e-9))
        return min(self.feeding_s, error * self.stepping_s)

    @cached_property
    def time(self) -> TimeSplit:
        split, feeding_s = self._split, self.feeding_s
        if not feeding_s:
            return split
        return replace(split, data=(split.data or 0.0) + feeding_s, host=max(0.0, (split.host or 0.0) - feeding_s))

    @cached_property
    def _split(self) -> TimeSplit:
        """With all lines of the loop under `host`."""
        tally = self.tally
        data_s = sum(wait.data_s for wait in self.waits)
        start_s = sum(wait.start_s for wait in self.waits)
        rest_s = max(0.0, tally.active_s - data_s - start_s)
        host_s = self._host_s(rest_s) if self.run.model_ran else rest_s
        compute_s = self._compute_s(rest_s, rest_s - (host_s or 0.0)) if self.run.model_ran else None
        return TimeSplit(
            data=data_s if self.waits else None,
            worker_start=start_s if self.waits else None,
            compute=compute_s,
            host=host_s,
            warmup=tally.warmup_s,
            between=tally.elapsed_s - tally.active_s - tally.warmup_s,
            unmeasured=max(0.0, rest_s - (host_s or 0.0) - (compute_s or 0.0)),
        )

    def _compute_s(self, rest_s: float, most_s: float) -> float | None:
        """Only what was seen to be the model's work: by NVML, by line samples, or by the hooks around its calls."""
        if self.device != "CPU":
            return None if self.gpu_busy_share is None else most_s
        if self.is_sampled:
            return max(0.0, most_s - self._sampled_s([UNSEEN]))
        return None if self.tally.model_s is None else max(0.0, min(most_s, self.tally.model_s))

    def _host_s(self, rest_s: float) -> float | None:
        own_s = self._own_host_s(rest_s)
        return own_s if self.exchange_s is None else min(rest_s, (own_s or 0.0) + self.exchange_s)

    def _own_host_s(self, rest_s: float) -> float | None:
        if self.gpu_busy_share is not None:
            return max(0.0, rest_s - self.gpu_busy_share * self.tally.active_s)
        if self.is_sampled:
            return min(rest_s, self._sampled_s(self._blameable))
        outside_s = self.tally.outside_s
        return min(rest_s, outside_s) if outside_s is not None and self.device == "CPU" else None

    @cached_property
    def exchange_s(self) -> float | None:
        """Time given to the other ranks. It is a part of `host`: a GPU that spins in it only looks busy."""
        tally = self.tally
        if tally.exchange_s is None and EXCHANGE not in tally.loop and not self.kept_waiting:
            return None
        # On a GPU a collective call returns at once, or collects the time of the kernels before it.
        in_calls_s = self._sampled_s([EXCHANGE]) if self.device == "CPU" else 0.0
        return min(self.stepping_s, max((tally.exchange_s or 0.0) + in_calls_s, self.kept_waiting * tally.active_s))

    @property
    def own_host_s(self) -> float:
        """The idle time for all lines of the loop, those that feed the model included."""
        return max(0.0, (self._split.host or 0.0) - (self.exchange_s or 0.0))

    @cached_property
    def is_sampled(self) -> bool:
        """Other accelerators cannot be asked whether they are idle, so samples there would blame waits for them."""
        run = self.run
        can_tell = (self.device == "CPU" or bool(run.gpu_indices)) and run.framework == "torch" and not run.is_opaque
        is_enough = sum(self.tally.loop.values()) >= MIN_SAMPLED_S
        if run.framework == "jax":  # whose host may spend all its time in the loader, where the device is asked too
            is_in_loader = run.idle_timed and self.share(self._stalled_s(idle_timed=False)) > MOSTLY_WAITING
            can_tell, is_enough = True, is_enough or is_in_loader
        elif run.framework == "tensorflow":  # whose model no sample of an earlier release's recording tells apart
            can_tell = HIDDEN in run.total.loop and (self.device == "CPU" or self.gpu_busy_share is not None)
        return can_tell and is_enough and not run.no_lines

    @cached_property
    def _blameable(self) -> dict[str, float]:
        sites = self.run.sites
        # With no reading of how busy the GPU is, a line that may only have waited for it cannot be judged.
        cleared = ("copy", "sync") if self.gpu_busy_share is None else ("copy",)
        return {key: each for key, each in self.tally.loop.items() if key in sites and sites[key].kind not in cleared}

    def _sampled_share(self, keys: Iterable[str]) -> float:
        loop = self.tally.loop
        return sum(loop.get(key, 0.0) for key in keys) / (sum(loop.values()) or 1.0) if self.is_sampled else 0.0

    def _sampled_s(self, keys: Iterable[str]) -> float:
        return self._sampled_share(keys) * (self.stepping_s + self.tally.waited_in_graphs_s)

    @cached_property
    def stepping_s(self) -> float:
        """The host's time outside loaders."""
        waits_s = sum(wait.tally.wait.host_s + wait.tally.start.host_s for wait in self.waits)
        return max(0.0, self.tally.active_s - waits_s)

    @cached_property
    def host_lines(self) -> list[LineCost]:
        """The lines that the device stood idle for. Together they never exceed its idle time."""
        if not self.is_sampled or not self.run.model_ran:
            return []
        scale = self._sampled_s(self.tally.loop) / (sum(self.tally.loop.values()) or 1.0)
        seconds = {key: scale * each for key, each in self._blameable.items()}
        if self.device == "CPU":
            return by_line(seconds, self.run.sites, min(1.0, self.own_host_s / (sum(seconds.values()) or 1.0)))
        return by_line(idle_part(seconds, self.run.sites, self.own_host_s, self.in_model_s), self.run.sites)

    @property
    def unjitted_lines(self) -> list[LineCost]:
        """Those that make batches count as loading instead."""
        return [line for line in self.host_lines if line.site.kind == "unjitted" and not line.site.feeds_model]

    def calls_model(self, line: LineCost) -> bool:
        return self.run.work.call is not None and line.place == place_of(self.run.work.call)

    def is_around_model(self, line: LineCost) -> bool:
        """Whether it is the line from which a library, such as a pipeline, does its own work and calls the model."""
        return bool(self.run.work.through and line.site.call) and self.calls_model(line)

    @property
    def unexplained_idle_s(self) -> float:
        return max(0.0, self.own_host_s - sum(line.seconds for line in self.host_lines))

    @property
    def waits_for_launches(self) -> bool:
        """Whether samples show the device idle mostly because the host is slow to hand it the model's own work."""
        seconds = self.unexplained_idle_s
        is_most = self.gpu_busy_share is not None and seconds >= (self.time.host or 0.0) / 2
        return is_most and self.is_sampled and self.launching_s >= max(self.copying_s, seconds / 2)

    @cached_property
    def copying_lines(self) -> list[LineCost]:
        """With the host's time, which includes its waits for queued kernels."""
        sites = self.run.sites
        return by_line({key: self._sampled_s([key]) for key, site in sites.items() if site.kind == "copy"}, sites)

    @property
    def copying_s(self) -> float:
        return sum(line.seconds for line in self.copying_lines)

    @property
    def streaming_s(self) -> float:
        return self._sampled_s([STREAMING])

    @property
    def launching_s(self) -> float:
        return self._sampled_s(PHASES)

    @property
    def in_model_s(self) -> float:
        """The host's time inside the model for which a GPU may have stood idle."""
        return self.launching_s + self._sampled_s([LONG_CALL])

    @property
    def working_s(self) -> float:
        """The host's time between batches, less its waits for the GPU where samples show them."""
        own_s = self._sampled_s([*PHASES, AHEAD]) + sum(line.seconds for line in self.host_lines)
        return own_s if self.is_sampled else self.stepping_s

    @property
    def phases_s(self) -> dict[str, float] | None:
        """Compute, by phase. The samples of a host that runs ahead say nothing of where the device's time went."""
        whole = self._sampled_share(PHASES)
        if self.host_runs_ahead or not whole or self.time.compute is None:
            return None
        seconds = {phase: self._sampled_s([phase]) for phase in PHASES}
        seconds["backward"] = max(0.0, seconds["backward"] - (self.exchange_s or 0.0))
        return {phase: self.time.compute * each / (sum(seconds.values()) or 1.0) for phase, each in seconds.items()}

    def share(self, seconds: float | None) -> float:
        return (seconds or 0.0) / self.tally.active_s if self.tally.active_s > 0 else 0.0

    def for_each_step(self, seconds: float) -> str:
        turns, turn = (self.steps, "step") if self.steps else (max(1, self.tally.batches), "batch")
        return f"{words.duration(seconds / turns)} a {turn}"

    def part_of_run(self, seconds: float) -> str:
        """With warm-up and gaps, as the time split and every gain have it."""
        return f"{words.percent(seconds / max(self.tally.elapsed_s, 1e-9))} of the run"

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

    @property
    def data_share(self) -> float:
        return self.share(sum(wait.total_s for wait in self.waits) + self.feeding_s)

    @property
    def host_share(self) -> float:
        return self.share(self.time.host)
