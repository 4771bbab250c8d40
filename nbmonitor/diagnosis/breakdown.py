"""Where the time of a stretch of one run went."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from nbmonitor.diagnosis.lines import LineCost, by_line, idle_part
from nbmonitor.diagnosis.loader_wait import LoaderWait
from nbmonitor.diagnosis.results import TimeSplit
from nbmonitor.recording import series
from nbmonitor.recording.records import TPU_KIND, Gpu, Machine, Run
from nbmonitor.recording.tally import AHEAD, EXCHANGE, HIDDEN, LONG_CALL, PHASES, STREAMING, UNSEEN, Tally

# Both are judgements.
MIN_SAMPLED_S = 0.05  # about a dozen samples; fewer cannot split up the loop's time
MOSTLY_WAITING = 0.9  # beyond this share, too little of the GPU's work was read to scale from


@dataclass(frozen=True)
class Breakdown:
    machine: Machine
    run: Run
    tally: Tally
    kept_waiting: float = 0.0  # the share of its time in the exchange, at least, judging by the other ranks

    @property
    def steps(self) -> int:
        return self.run.steps_in(self.tally)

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
    def knows_idle_time(self) -> bool:
        """Or else only the host's waits are known, which a device may have worked through."""
        is_asked = self.run.idle_timed or (self.run.framework == "jax" and self.is_sampled)
        return not self.host_runs_ahead or is_asked or self.gpu_busy_share is not None

    @property
    def host_runs_ahead(self) -> bool:
        return self.device != "CPU" or self.run.framework == "jax"

    @property
    def cores_busy(self) -> float | None:
        main, workers = self.tally.mean(series.CPU_MAIN), self.tally.mean(series.CPU_WORKERS)
        return None if main is None else main + (workers or 0.0)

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

    @property
    def main_wait(self) -> LoaderWait | None:
        return next((wait for wait in self.waits if wait.loader.name == self.tally.main_loader), None)

    def _loading_seconds(self, name: str) -> dict[str, float]:
        """By line. With workers, the loop waits either for their lines or for the sampler's, which it runs itself."""
        loader, tally, sites = self.run.loaders[name], self.tally.loaders[name], self.run.sites
        sampling = {key: each for key, each in tally.lines.items() if key in sites and sites[key].kind == "sampler"}
        if not loader.num_workers:
            return tally.lines or {stage.site: stage.batch_s for stage in loader.stages if stage.batch_s}
        if sum(sampling.values()) >= max(MIN_SAMPLED_S, (tally.wait.host_s + tally.start.host_s) / 2):
            return sampling
        return {key: each for key, each in tally.lines.items() if key not in sampling}

    @cached_property
    def feeding_s(self) -> float:
        """The idle time for lines of the loop that make the model's input. That is loading too."""
        return sum(line.seconds for line in self.host_lines if line.site.feeds_model)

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

    @property
    def data_share(self) -> float:
        return self.share(sum(wait.total_s for wait in self.waits) + self.feeding_s)

    @property
    def host_share(self) -> float:
        return self.share(self.time.host)
