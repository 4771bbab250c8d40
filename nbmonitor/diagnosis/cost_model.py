"""Every predicted gain: a loader or a tf.data pipeline, and the loop that it feeds, as times for one batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from nbmonitor.diagnosis.analysis import RunAnalysis
from nbmonitor.diagnosis.lines import LineCost
from nbmonitor.diagnosis.loader_wait import LoaderWait
from nbmonitor.diagnosis.results import Speedup
from nbmonitor.recording import series
from nbmonitor.recording.records import Loader, Stage
from nbmonitor.recording.tally import Tally

# These costs are fitted to the accuracy benchmark, and stand in where a run has no workers to measure its own by.
# Passing a batch from a worker costs each side a fixed time, and more for each tensor and byte.
HAND_OVER_S, HAND_OVER_TENSOR_S, COPY_BYTES_PER_S = 0.0004, 0.0005, 2e9
CROWDING = 1.25  # work that shares the cores with other work runs this much slower than it does alone
SECOND_THREAD = 0.3  # what a core's second hardware thread adds to it: published gains are 15 to 30%
# Starting and stopping one worker copies the process's page tables. Timed in processes of 0.4 to 3 GB.
FORK_S, FORK_BYTES_PER_S = 0.025, 55e9
# A step on the CPU runs up to this much faster once nothing cools its caches in between. Timed on five kinds of model.
WARMER_STEP = 0.3

# These are judgements.
SHARPNESS = 10  # how sharply the tightest limit takes over from the others
FULL_CORES, FULL_MEMORY = 0.75, 0.8  # the shares from which they count as full
MAX_WORKERS, WORKER_BYTES = 32, 100 * 2**20  # the most workers to advise, and the least memory that each takes
SLICE_S, INDEX_S, SLICE_BYTES_PER_S = 60e-6, 0.2e-6, 4e9  # what slicing a batch costs: once, for each row and byte
# Each call of a language model reads all its weights. That takes as long as computing about so many tokens.
CALL_IN_TOKENS, CALL_IN_TOKENS_ON_CPU = 300, 30
NEARLY_BEST = 1.06  # fewer workers are advised if the run then takes at most this many times as long
NOTICED_CROWDING = 0.05  # the least share of a run that a model must queue behind its workers to be told of
WORTH_A_CHANGE = 1.1  # the least gain that is worth editing a loader for


@dataclass(frozen=True)
class Pipeline:
    workers: int
    cores: float
    load_cpu_s: float
    load_wait_s: float  # on storage, a network or a lock
    step_s: float  # with a core to itself
    step_cpu_s: float
    overlap_s: float  # of loading in the training process, how much is hidden by the GPU's backlog or tf.data's threads
    crowding: float  # how much more CPU time the same work would take if it filled the cores
    hand_over_s: float = 0.0

    @property
    def load_s(self) -> float:
        return self.load_cpu_s + self.load_wait_s

    @property
    def cpu_limit_s(self) -> float:
        return self.crowding * (self.load_cpu_s + self.step_cpu_s + 2 * self.hand_over_s) / self.cores

    @property
    def batch_s(self) -> float:
        if not self.workers:
            return self.step_s + max(0.0, self.load_s - self.overlap_s)
        stepping_s = self.step_s + self.hand_over_s
        loading_s = (self.load_s + self.hand_over_s) / self.workers
        # A step that uses several cores waits whenever a worker takes one of them.
        threads = self.step_cpu_s / self.step_s if self.step_s else 0.0
        if threads > 1.2 and threads + self.load_cpu_s / max(stepping_s, loading_s) > self.cores:
            stepping_s += self.load_cpu_s / min(self.workers, self.cores)
        tightest_s = max(loading_s, self.cpu_limit_s)
        return float((stepping_s**SHARPNESS + tightest_s**SHARPNESS) ** (1 / SHARPNESS))

    def loading_less(self, share: float) -> Pipeline:
        return replace(self, load_cpu_s=self.load_cpu_s * (1 - share), load_wait_s=self.load_wait_s * (1 - share))

    def stepping(self, factor: float) -> Pipeline:
        return replace(self, step_s=self.step_s * factor, step_cpu_s=self.step_cpu_s * factor)


def _main_cores(analysis: RunAnalysis) -> float:
    return analysis.tally.mean(series.CPU_MAIN) or 0.0


def _crowding(analysis: RunAnalysis) -> float:
    """The fuller the cores already are, the more of it lies in the times that the run has measured."""
    machine = analysis.machine
    cores = machine.cores or 1.0
    physical = min(cores, machine.physical_cores or cores)
    when_full = max(CROWDING, cores / (physical + SECOND_THREAD * (cores - physical)))
    uncrowded = physical if physical < cores else 1.0
    busy = min(cores, (analysis.cores_busy or 0.0) * machine.ranks_here)
    fullness = (busy - uncrowded) / (cores - uncrowded) if busy > uncrowded else 0.0
    return when_full / (1 + (when_full - 1) * fullness)


def _tending_workers_s(wait: LoaderWait) -> float:
    """The CPU time in which the training process started this loader's workers and took their batches."""
    tally = wait.tally
    starts_s = tally.worker_starts * _as_starts(wait.loader.num_workers) * (_forking_s(wait) or 0.0)
    return (tally.hand_over.value or 0.0) * tally.batches + starts_s / 2  # it waits for them for about as long


def pipeline_of(analysis: RunAnalysis, wait: LoaderWait) -> Pipeline | None:
    """None if the making of this loader's batches was not seen."""
    loader, tally, cores = wait.loader, wait.tally, analysis.machine.own_cores
    if loader.kind == "tf.data" and tally.batches:
        # Its threads are not seen one by one, so loading is taken to last from one batch to the next, beside the step.
        cores, step_s = cores or 1.0, max(0.0, tally.in_use_s - wait.data_s) / tally.batches
        # On full cores, a model on the CPU gets only half of them while the pipeline works ahead.
        crowded = analysis.device == "CPU" and loader.prefetches and _main_cores(analysis) >= FULL_CORES * cores
        alone_s = step_s / 2 if crowded else step_s
        load_s = step_s + wait.data_s / tally.batches
        return Pipeline(0, cores, load_s, 0.0, alone_s, 0.0, overlap_s=alone_s, crowding=_crowding(analysis))
    load = tally.usual_load
    if load.batches <= 0 or load.wall_s <= 0 or tally.batches <= 0 or not cores:
        return None
    busy_s = load.cpu_s + (load.helper_cpu_s if loader.num_workers else 0.0)
    # Only some batches of an in-process loader are split up; the wait for all of them gives the size.
    each = 1 / load.batches if loader.num_workers else tally.wait.host_s / load.wall_s / tally.batches
    hidden_s = max(0.0, tally.wait.host_s - wait.data_s) / tally.batches
    step_s = tally.step_s / tally.batches
    in_process_s = sum(each.tally.wait.host_s for each in analysis.waits if not each.loader.num_workers)
    main_s = (_main_cores(analysis) or 1.0) * analysis.tally.active_s - sum(map(_tending_workers_s, analysis.waits))
    if not loader.num_workers:
        main_s -= in_process_s * min(2.0, (load.cpu_s + load.helper_cpu_s) / load.wall_s)
    stepping_s = max(analysis.stepping_s, 1e-9)
    queued = (analysis.tally.mean(series.CPU_QUEUED) or 0.0) if loader.num_workers else 0.0
    # The loop also queues for a core when a batch wakes it. The step's CPU time tells how much of it is the step's.
    alone = max(0.3, 1 - queued * analysis.tally.active_s / stepping_s, min(1 - queued, main_s / stepping_s))
    step_cpu_s = step_s * min(cores * alone, max(0.0, main_s) / stepping_s)
    if analysis.device != "CPU":
        # The GPU's time does not change with the cores, and a host that spins while it waits needs none of them.
        alone = 1.0
        step_cpu_s = min(step_cpu_s, step_s * analysis.working_s / stepping_s)
    return Pipeline(
        workers=loader.num_workers,
        cores=cores,
        load_cpu_s=busy_s * each,
        load_wait_s=max(0.0, load.wall_s - busy_s - load.queued_s) * each,
        step_s=step_s * alone + hidden_s,
        step_cpu_s=step_cpu_s,
        hand_over_s=_hand_over_s(analysis, wait),
        overlap_s=hidden_s,
        crowding=_crowding(analysis),
    )


def crowded_out_s(analysis: RunAnalysis, wait: LoaderWait) -> float:
    """For how long this loader's workers kept a model on the CPU off the cores, if that is worth a mention."""
    workers, now = analysis.tally.mean(series.CPU_WORKERS), pipeline_of(analysis, wait)
    if analysis.device != "CPU" or not (workers and now and now.workers):
        return 0.0
    rivals = (analysis.machine.cores or 1.0) - (analysis.tally.mean(series.CPU_FREE) or 0.0) - _main_cores(analysis)
    seconds = (wait.tally.step_s - now.step_s * wait.tally.batches) * workers / max(workers, rivals)
    return seconds if analysis.share(seconds) >= NOTICED_CROWDING else 0.0


def _hand_over_s(analysis: RunAnalysis, wait: LoaderWait) -> float:
    """Another loader's measurement stands in for its own. The worker's copy into shared memory is not timed."""

    def usual_s(loader: Loader) -> float:
        return HAND_OVER_S + HAND_OVER_TENSOR_S * (loader.batch_tensors or 0)

    paces = (
        each.tally.hand_over.value / usual_s(each.loader)
        for each in (wait, *analysis.waits)
        if each.tally.hand_over.value
    )
    return next(paces, 1.0) * usual_s(wait.loader) + (wait.loader.batch_bytes or 0) / COPY_BYTES_PER_S


def _as_starts(workers: int) -> float:
    """Each further worker costs about half as much as the first, after which the loop has to copy pages too."""
    return (workers + 1) / 2 if workers else 0.0


def _forking_s(wait: LoaderWait) -> float | None:
    """For one worker, where any were started. The wait for a start includes their first batches."""
    starts, first, workers = wait.tally.worker_starts, wait.tally.first_load, wait.loader.num_workers
    if wait.restarts_s and workers:
        return wait.restarts_s / (starts - 1) / _as_starts(workers)
    if starts and first.batches and workers:
        return max(0.0, wait.start_s / starts - first.wall_s / first.batches) / _as_starts(workers)
    return None


def speedup(analysis: RunAnalysis, seconds: float, doubt: float = 0.2) -> Speedup:
    """The gain of the whole run from saving that long. `doubt` is how far off, as a share, what is left may be."""
    whole_s = max(analysis.tally.elapsed_s, 1e-9)
    expected = whole_s / max(whole_s - seconds, whole_s / 100)
    spread = 1 + doubt * min(2.0, 0.4 + math.log(max(1.0, expected)))
    warmer = 1 + WARMER_STEP * max(0.0, 1 - 1 / expected) * (analysis.device == "CPU")
    low, high = min(expected, max(1.0, expected / spread)), expected * spread * warmer
    return Speedup(round(expected, 2), round(low, 2), round(high, 2))


def gain_in_loop(analysis: RunAnalysis, seconds: float, doubt: float = 0.2) -> Speedup:
    """From making the loop itself shorter, which gains only until its workers become the limit."""
    for wait in analysis.waits:
        if wait.tally.step_s > analysis.tally.active_s / 4 and (now := pipeline_of(analysis, wait)) and now.workers:
            shorter = now.stepping(max(0.0, 1 - seconds / wait.tally.step_s))
            unused_s = (now.step_s - shorter.step_s) - (now.batch_s - shorter.batch_s)
            seconds = max(0.0, seconds - max(0.0, unused_s) * wait.tally.batches)
    return speedup(analysis, seconds, doubt)


def is_worth_a_change(gain: Speedup) -> bool:
    return gain.expected >= WORTH_A_CHANGE


def gain_of_faster_model(analysis: RunAnalysis, factors: tuple[float, float, float]) -> Speedup:
    """If the model's own work got faster by the expected, the lowest and the highest of those factors."""
    compute_s = analysis.time.compute or 0.0
    return Speedup(*(gain_in_loop(analysis, compute_s * (1 - 1 / factor)).expected for factor in factors))


def gain_of_less_work(analysis: RunAnalysis, factors: tuple[float, float, float]) -> Speedup:
    """As above, for the forward and backward passes alone. A GPU gains only until the host cannot keep up with it."""
    compute_s, phases = analysis.time.compute or 0.0, analysis.phases_s
    passes_s = compute_s - phases["optimizer"] if phases else compute_s
    most_s = passes_s if phases or not analysis.is_sampled else max(0.0, analysis.stepping_s - analysis.working_s)
    # A host that is ahead also blocks while it launches, so its own time may be less than it seems.
    limits_s = (max(most_s, passes_s / 2), most_s, passes_s)
    saved_s = (min(limit_s, passes_s * (1 - 1 / factor)) for factor, limit_s in zip(factors, limits_s, strict=True))
    return Speedup(*(gain_in_loop(analysis, seconds).expected for seconds in saved_s))


def call_cost(analysis: RunAnalysis, positions: float) -> float:
    """Of one call of a language model on so many tokens, as a number of tokens."""
    return (CALL_IN_TOKENS_ON_CPU if analysis.device == "CPU" else CALL_IN_TOKENS) + positions


def gain_of_fewer_calls(analysis: RunAnalysis, factor: float, doubt: float, most: float = math.inf) -> Speedup:
    """If the model's calls, with the launching of their kernels, took that much less. `doubt` is a factor too."""
    # A single operation of JAX's takes a whole batch in about the same time, so it goes with the calls.
    other_lines = [line for line in analysis.host_lines if line not in analysis.unjitted_lines]
    calls_s = analysis.stepping_s - sum(line.seconds for line in other_lines)
    factor = min(factor, most)
    factors = (factor, max(1.0, factor / doubt), min(most, factor * doubt))
    # The work around the calls may be done for each call, or for each example. That on their own line is some of both.
    around_s = sum(line.seconds for line in other_lines if analysis.calls_model(line))
    parts_s = (calls_s + around_s / 2, calls_s, analysis.stepping_s)
    savings = (part_s * (1 - 1 / each) for part_s, each in zip(parts_s, factors, strict=True))
    return Speedup(*(gain_in_loop(analysis, saved_s).expected for saved_s in savings))


def gain_for_cell(analysis: RunAnalysis, seconds: float, doubt: float = 0.2) -> Speedup:
    """For time that lies outside the steps, so that the gain is that of the whole cell."""
    return speedup(replace(analysis, tally=Tally(analysis.run.total_s)), seconds, doubt)


def most_workers(analysis: RunAnalysis, loader: Loader, now: Pipeline) -> int:
    """That the cores, the RAM and /dev/shm allow."""
    machine, tally = analysis.machine, analysis.tally
    if loader.kind != "DataLoader" or loader.batches_on_cuda:  # a worker cannot use the GPU
        return 0
    in_flight_bytes = ((loader.prefetch_factor or 2) + 1) * (loader.batch_bytes or 0)
    # Workers that mostly wait need no core of their own.
    limits = [MAX_WORKERS, now.cores * now.load_s / max(now.load_cpu_s, 1e-9) + 0.5, loader.length or MAX_WORKERS]
    used_bytes = tally.mean(series.RAM)
    if machine.ram_bytes and used_bytes is not None:
        own_bytes = (tally.mean(series.RAM_WORKERS) or 0.0) / now.workers if now.workers else 0.0
        each_bytes = max(own_bytes, WORKER_BYTES) + in_flight_bytes
        limits.append(now.workers + FULL_MEMORY * (machine.ram_bytes - used_bytes) / each_bytes / machine.ranks_here)
    if machine.shm_bytes and in_flight_bytes:
        limits.append(FULL_MEMORY * machine.shm_bytes / in_flight_bytes / machine.ranks_here)
    return int(min(limits))


def slow_loaders(analysis: RunAnalysis) -> list[SlowLoader]:
    return _modelled(analysis, analysis.costly_waits)


def _modelled(analysis: RunAnalysis, waits: list[LoaderWait]) -> list[SlowLoader]:
    modelled = ((wait, pipeline_of(analysis, wait)) for wait in waits if not wait.waits_for_sampler)
    return [SlowLoader(**vars(wait), analysis=analysis, now=now) for wait, now in modelled if now]


@dataclass(frozen=True)
class SlowLoader(LoaderWait):
    """A loader that is worth advice and whose loading was seen, with what each change to it would gain."""

    analysis: RunAnalysis
    now: Pipeline

    @property
    def is_tf_data(self) -> bool:
        return self.loader.kind == "tf.data"

    @property
    def batch_wait_s(self) -> float:
        return self.data_s / self.tally.batches

    @property
    def batch_cpu_s(self) -> float:
        """tf.data's threads are the training process's, so its figure includes the step."""
        return _main_cores(self.analysis) * self.now.batch_s if self.is_tf_data else self.now.load_cpu_s

    @property
    def fills_cores(self) -> bool:
        now = self.now
        if self.is_tf_data:
            return _main_cores(self.analysis) >= FULL_CORES * now.cores
        is_steady = self.loader.kind == "DataLoader" and self.data_s > self.start_s
        return is_steady and now.cpu_limit_s >= FULL_CORES * now.batch_s and now.load_cpu_s >= now.load_wait_s

    @property
    def sliced_s(self) -> float:
        """Taking a batch from tensors in memory with one index."""
        return SLICE_S + INDEX_S * (self.loader.batch_size or 0) + (self.loader.batch_bytes or 0) / SLICE_BYTES_PER_S

    def share_of(self, stage: Stage) -> float:
        """Of the time in all stages. Where TensorFlow does not time them, they count alike."""
        total_s = sum(each.batch_s or 0.0 for each in self.loader.stages)
        return (stage.batch_s or 0.0) / total_s if total_s else 1 / len(self.loader.stages)

    def share_of_lines(self, lines: list[LineCost]) -> float:
        """Of its loading. They may be another loader's, which runs the same code."""
        return sum(each.share for each in self.lines if any(each.place == line.place for line in lines))

    def gain(self, changed: Pipeline, doubt: float = 0.2) -> Speedup:
        return self._gain_of(self._saved_s(changed), doubt)

    def _gain_of(self, saved_s: float, doubt: float) -> Speedup:
        return speedup(self.analysis, self._within_wait(saved_s), doubt)

    def _within_wait(self, saved_s: float) -> float:
        """No change to a loader is promised more than the whole wait for it, and for the cores that it holds."""
        return max(0.0, min(saved_s, self.total_s + crowded_out_s(self.analysis, self)))

    def sharing(self, share_in: Callable[[SlowLoader], float]) -> list[tuple[SlowLoader, float]]:
        """The loaders in which a piece of code takes a share of the loading, with this one first."""
        others = (each for each in self._others if not (each.has_full_queue or each.loader.is_cached))
        return [(each, share) for each in (self, *others) if (share := share_in(each)) > 0]

    @cached_property
    def _others(self) -> list[SlowLoader]:
        waits = [] if self.loader.is_cached else self.analysis.waits
        return _modelled(self.analysis, [wait for wait in waits if wait.loader is not self.loader])

    def gain_without(self, shares: list[tuple[SlowLoader, float]], doubt: float = 0.2) -> Speedup:
        """Training and validation often run the same code, and then one change to it shortens both waits."""
        savings = (each._within_wait(each._saved_s(each.now.loading_less(share))) for each, share in shares)
        return speedup(self.analysis, sum(savings), doubt)

    def gain_from_slicing(self) -> Speedup:
        return self._gain_of(self.total_s - self.sliced_s * self.tally.batches, doubt=0.25)

    @property
    def spread_over_cores_s(self) -> float:
        return self.now.crowding * self.batch_cpu_s / self.now.cores

    def saved_by_threads(self, count: int) -> float:
        """The share of its loading that so many would take away. What the cores cannot do side by side is left."""
        return max(0.0, 1 - max(1 / count, self.spread_over_cores_s / max(self.now.load_s, 1e-9)))

    def gain_from_threads(self, longest_s: float, doubt: float) -> Speedup:
        """If tf.data spread the same work over the cores, and its longest part took that long for a batch."""
        return self.gain(replace(self.now, load_cpu_s=max(longest_s, self.spread_over_cores_s)), doubt)

    def gain_from_parallel_calls(self, stage: Stage) -> Speedup:
        """AUTOTUNE gives a stage as many threads as there are cores, at most."""
        batch_s = self.now.batch_s
        stage_s = min(batch_s, stage.batch_s or self.batch_wait_s * self.share_of(stage))
        others_s = (each.batch_s or 0.0 for each in self.loader.stages if each is not stage and not each.parallel)
        # Python code that computes holds the interpreter's lock, so its threads would take turns.
        locked_s = self.batch_cpu_s - (batch_s - self.batch_wait_s) if stage.in_python else 0.0
        return self.gain_from_threads(max(stage_s / self.now.cores, batch_s - stage_s, locked_s, *others_s), doubt=0.3)

    @cached_property
    def _one_start_s(self) -> float:
        """Of a single worker: as this or another loader has measured it, or else from the size of the process."""
        measured = (start_s for wait in (self, *self.analysis.waits) if (start_s := _forking_s(wait)) is not None)
        return next(measured, FORK_S + (self.analysis.tally.mean(series.RAM_MAIN) or 0.0) / FORK_BYTES_PER_S)

    def _saved_s(self, changed: Pipeline) -> float:
        """Seconds of the run that the change saves."""
        now, tally = self.now, self.tally
        first_load_s = tally.worker_starts * max(0.0, now.load_s - changed.load_s)
        measured_s = tally.step_s + tally.wait.host_s
        # Each start of workers has one batch that the loop did not wait for, but that start-up did.
        modelled_s = now.batch_s * (tally.batches - tally.worker_starts) + now.step_s * tally.worker_starts
        scale = min(1.0, measured_s / modelled_s) if modelled_s > 0 else 1.0
        steady_s = (now.batch_s * scale - changed.batch_s * math.sqrt(scale)) * (tally.batches - tally.worker_starts)
        if changed.workers > now.workers:
            starts = 1 if self.loader.persistent_workers else tally.passes
            steady_s -= starts * (_as_starts(changed.workers) - _as_starts(now.workers)) * self._one_start_s
            steady_s -= 0 if now.workers else tally.passes * now.load_s
        # A wait beyond the model's comes of uneven loading, and shrinks with the loading.
        uneven_s = min(self.data_s, max(0.0, measured_s - modelled_s)) * (1 - changed.load_s / now.load_s)
        return steady_s + uneven_s * (now.load_s > 4 * now.hand_over_s) + min(first_load_s, self.start_s)

    @cached_property
    def best_workers(self) -> tuple[int, Speedup]:
        """The fewest workers that come close to the best that the cores and the memory allow, and their gain."""
        now, whole_s = self.now, self.analysis.tally.elapsed_s
        more = range(now.workers + 1, most_workers(self.analysis, self.loader, now) + 1)
        savings = {now.workers: 0.0} | {count: self._saved_s(replace(now, workers=count)) for count in more}
        least_s = whole_s - max(savings.values())
        enough = [count for count, saved_s in savings.items() if whole_s - saved_s <= NEARLY_BEST * abs(least_s)]
        # A lone worker that is busy in Python is slow to hand its batches over, and was timed to gain nothing.
        # But a second one would repeat a stream that is not split.
        needs_second = not now.workers and enough[:2] == [1, 2] and not self.loader.iterable
        count = 2 if needs_second and now.load_cpu_s > now.step_s / 2 else enough[0]
        return count, self._gain_of(savings[count], doubt=0.35)

    def more_models(self, most: int, slowdown: float) -> tuple[int, float, Speedup]:
        """How many models could share each batch within that slowdown, the step of one, and the gain."""
        # Each further model queues for a core as the first does, so its step holds one for as long as it took.
        step_s = self.tally.step_s / self.tally.batches
        one = self.now.stepping(max(1.0, step_s / max(self.now.step_s, 1e-9)))
        one = replace(one, step_cpu_s=min(one.step_cpu_s, max(self.now.step_cpu_s, step_s)))
        counts = range(2, min(most, int(one.batch_s / max(one.step_s, 1e-9))) + 1)
        slowdowns = {1: 1.0} | {count: one.stepping(count).batch_s / one.batch_s for count in counts}
        count = max(count for count, slower in slowdowns.items() if slower <= slowdown)
        gain = count / slowdowns[count]
        return count, one.step_s, Speedup(round(gain, 2), round(max(1.0, 0.75 * gain), 2), float(count))
