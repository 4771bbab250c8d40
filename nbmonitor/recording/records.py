"""The recording: everything that diagnosis and the views may know. Times count from its start."""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Literal

from nbmonitor.recording.tally import Tally
from nbmonitor.recording.timeline import Point

# Judgement: fewer forwards than this, with no update, are a trial of the model rather than a job.
MIN_INFERENCE_STEPS = 10
LONG_CELL_S = 6.0  # a judgement: with so much work of its own, a cell that has no step is a run too
BRIEF_TEST_S = 30.0  # a judgement: inference that lasts longer is a job of its own
EAGER_STEPS = 10  # a judgement: fewer may be a trial of a step that is traced afterwards
DEFAULT_GPU_KIND = "cuda"  # the only one that a recording without a kind can hold
TPU_KIND = "tpu"


@dataclass(frozen=True)
class Gpu:
    index: int  # the framework's number for it
    slot: int  # the driver's number for it, which names its series
    name: str | None
    memory_bytes: int | None
    has_tensor_cores: bool | None = None
    kind: str = DEFAULT_GPU_KIND
    has_bf16: bool | None = None  # in hardware

    @property
    def device(self) -> str:
        """As the user's code names it."""
        return f"{self.kind}:{self.index}"


@dataclass(frozen=True)
class Machine:
    system: str = ""
    service: str | None = None  # "Kaggle" or "Colab"
    has_tpu: bool = False
    cores: float | None = None
    ram_bytes: int | None = None
    shm_bytes: int | None = None
    gpus: tuple[Gpu, ...] = ()
    hidden_gpus: int = 0
    no_gpu_reason: str | None = None
    gpu_unreadable: bool = False  # a driver is there but does not answer, so a GPU may be too
    time_limit_s: float | None = None
    age_s: float = 0.0  # how much of that limit had passed when the recording began
    torch_has_cuda: bool | None = None
    versions: dict[str, str] = field(default_factory=dict)
    tensorflow_has_cuda: bool | None = None
    ranks_here: int = 1  # the processes of one job that share it
    driver_cuda: int | None = None  # the newest major version of CUDA that the driver runs
    torch_cuda: int | None = None  # the one that torch was built for
    physical_cores: int | None = None  # `cores` counts hardware threads, of which a core often has two

    @property
    def own_cores(self) -> float | None:
        return self.cores and self.cores / self.ranks_here

    @property
    def accelerator(self) -> str:
        """The word for what `gpus` lists."""
        return "TPU" if self.gpus and self.gpus[0].kind == TPU_KIND else "GPU"


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


SUM = "sum"  # the `callee` of a line that has tensors and calls Python's own function of that name
# These functions of torch's make a tensor from nothing but its size.
MAKE_FROM_SIZES = ("rand", "randn", "randint", "randperm", "zeros", "ones", "full", "eye", "arange", "linspace")
PLAIN_CONTAINERS = ("list", "tuple", "range", "Tensor", "ndarray")
KERAS_PREDICTS_ON = "the data to predict"  # the name of a loader that the user has given none

# In a loader: choosing items, fetching one, or collating. In the loop: plain code, the model's own, a line that may
# wait for the GPU, a copy to the GPU, tensor work beside the GPU, autograd's anomaly detection, or JAX outside jit.
LineKind = Literal["sampler", "item", "collate", "host", "model", "sync", "copy", "cpu-tensors", "anomaly", "unjitted"]


@dataclass(frozen=True)
class SourceLine:
    """A sampled line. Where none is the user's, only the library's function is known."""

    location: Location | None
    source: str
    call: str | None
    kind: LineKind
    into_step_s: float = 0.0  # on a GPU, about how long after the last update it runs
    callee: str | None = None  # a function with no frame that it had just called, which may not have taken the time
    feeds_model: bool = False  # it is a line of the loop, and the model is given its result
    in_step: bool = False  # on a GPU, it lies between the model's input and its loss
    in_inner_loop: bool = False  # it works on tensors, in a loop that does not call the model

    @property
    def imports(self) -> bool:
        """That takes long only once, even inside a loop."""
        return (self.call or "").startswith("importlib.")


@dataclass(frozen=True)
class Stage:
    """A step of a tf.data pipeline that runs a function, and whose result is not cached."""

    site: str  # its key in the run's `sites`
    call: str  # such as "map"
    function: str
    parallel: bool = False  # as written, or because TensorFlow made it so
    reads_files: bool = False  # one for each example
    in_python: bool = False
    batch_s: float | None = None  # its time for one batch, on all its threads together


@dataclass(frozen=True)
class Loader:
    name: str
    dataset: str
    num_workers: int = 0
    batch_size: int | None = None
    prefetch_factor: int | None = None
    persistent_workers: bool = False
    pin_memory: bool = False
    iterable: bool = False
    length: int | None = None
    in_order: bool = True
    collates_items: bool = True  # or else the data set gives whole batches
    batch_bytes: int | None = None
    batch_tensors: int | None = None
    batches_on_cuda: bool = False
    thread_pools: dict[str, int] = field(default_factory=dict)  # those at work inside its workers
    background: bool = False  # read on another thread than the one that steps, which does not wait for it
    kind: Literal["DataLoader", "tf.data", "watched"] = "DataLoader"
    trainer: str | None = None  # the library that reads it, if not the user's own loop
    split_by: str | None = None  # the library that shares an iterable data set out among workers
    stages: tuple[Stage, ...] = ()
    prefetches: bool | None = None  # whether tf.data makes the next batch during the step
    variable: str | None = None  # how another cell can get at it
    arguments: tuple[str, ...] | None = None  # those that a copy of it needs; None unless it is a plain DataLoader
    takes_lists: bool = False  # its data set is known to give a whole batch for a list of indices
    generator: str | None = None  # the name of a random generator that its data set holds
    repeats: Literal["examples", "draws"] | None = None  # what its workers were seen to repeat
    is_cured: bool = False  # `fix` made it
    is_cached: bool = False  # by `fix`
    own_cache: str | None = None  # what keeps its examples: an attribute of its data set, or a stage of tf.data
    mean_batch_size: float | None = None  # with the short last batch, where Keras knows it
    made_from: Literal["arrays", "PyDataset", "generator"] | None = None  # by Keras, which was given those
    workers: int = 0  # those of such a `PyDataset`, under its name for them; `num_workers` are a DataLoader's

    @property
    def label(self) -> str:
        """Its name in a sentence, where a bare "list" or "Tensor" would not be taken for a loader's."""
        is_bare = self.dataset in PLAIN_CONTAINERS and self.name.partition(" ")[0] == self.dataset
        return self.name.replace(self.dataset, f"DataLoader({self.dataset})", 1) if is_bare else self.name

    @property
    def wraps_a_generator(self) -> bool:
        """Keras turns a `PyDataset` or a generator into such a pipeline, whose stages the user cannot change."""
        return {stage.call for stage in self.stages} == {"from_generator"}

    def examples_in(self, batches: int) -> int:
        """Of batches that could not be looked at. 0 if that is not known."""
        return round(batches * (self.mean_batch_size or self.batch_size or 0))

    @property
    def queue_capacity(self) -> int | None:
        return self.num_workers * self.prefetch_factor if self.prefetch_factor else None


@dataclass(frozen=True)
class Model:
    """A model that was seen running."""

    name: str
    parameters: dict[str, int]  # by device, of the parts that ran
    cpu_parts: tuple[str, ...] = ()
    offloaded: bool = False
    full_precision: bool = False
    library: str = "torch"
    is_unnamed: bool = False  # no variable holds it, so `name` is that of its class
    uses_bf16: bool = False
    is_loose: bool = False  # its weights are plain tensors, with no module that could move them


def gpu_indices_of(models: tuple[Model, ...], kind: str) -> list[int]:
    devices = (device.partition(":") for model in models for device in model.parameters)
    return sorted({int(index or 0) for name, _, index in devices if name == kind})


@dataclass(frozen=True)
class Recompiled:
    function: str
    location: Location | None
    times: int
    seconds: float  # for all but the first
    reason: str  # the latest, as the compiler gave it or in our words
    library: str


@dataclass(frozen=True)
class SmallPredictions:
    """The calls of Keras's `predict` that were given a single batch, apart from each model's first."""

    calls: int = 0
    seconds: float = 0.0
    line: SourceLine | None = None


@dataclass(frozen=True)
class Work:
    """What was seen of how the model is called. The counts are in the `Tally`."""

    call: SourceLine | None = None  # the user's line that runs the largest model
    through: str | None = None  # the library's function under that line, such as "generate" or "pipeline"
    independent: bool | None = None  # whether that line's inputs are made without its earlier results
    parameters: int = 0  # of that model
    in_training_mode: bool = False
    input_values: int = 0  # how many numbers one early call was given as its batch, or 0 if that is not known
    padded_by: SourceLine | None = None  # the line that asked a tokenizer for a fixed length
    unoptimized: tuple[str, ...] = ()  # parts that get gradients which no optimizer uses
    unoptimized_share: float = 0.0  # of the parameters that get gradients
    unoptimized_after: int = 0  # so many updates, in which every part was still optimized
    recomputed_bytes: int = 0  # the inputs of the layers that run again in one backward pass
    recompiled: Recompiled | None = None
    small_predictions: SmallPredictions | None = None
    updates_eagerly: bool = False  # TensorFlow updates its weights outside any graph
    eager_calls: int = 0  # of a Keras model, outside any graph or tape
    inner_loop: SourceLine | None = None  # a line in a loop within the step, which launches most of its forward pass
    differentiates_twice: bool = False  # as a gradient penalty does, which torch.compile cannot
    evaluation: SourceLine | None = None  # the line that evaluates during training
    evaluations: int = 0  # the separate times at which it was seen
    evaluated_s: float = 0.0  # as sampled, where no loader's own time covers it
    backlog_s: float | None = None  # of all that evaluation, how long it only waited for the GPU to finish training


@dataclass(frozen=True)
class PausedLine:
    """A line that ran while no batch or step was under way, with its sampled seconds."""

    before_s: float = 0.0  # before the first step, or in a long gap between two
    after_s: float = 0.0  # after the last
    times: int = 0  # how many of the pauses before a step it ran in
    is_seen_once: bool = False  # by a poll that came on time, so it may have taken only a moment


@dataclass(frozen=True)
class Collection:
    """A list or a dict of the user's whose items keep memory on a GPU, or a single tensor that does."""

    name: str
    length: int
    size_bytes: int  # without their graphs, whose size cannot be read
    has_models: bool = False
    has_graphs: bool = False


@dataclass(frozen=True)
class Holdings:
    """What filled a GPU's memory, in bytes, as the error was raised."""

    weights: int = 0
    trainable: int = 0  # of those weights
    gradients: int = 0
    optimizer_state: int = 0
    optimizer: str | None = None  # its class, unless the model was only being evaluated
    left_over: dict[str, int] = field(default_factory=dict)  # by variable; under "" what none was found for
    in_traceback: int = 0  # models and tensors that only an earlier error's traceback kept
    rows: int | None = None  # of the batch
    has_graph: bool = False
    weights_to_come: int = 0  # of a model that was being put on the GPU
    steps_before: int | None = None  # that had fitted
    collections: tuple[Collection, ...] = ()


@dataclass(frozen=True)
class Side:
    """One of the things that an operation found on different devices."""

    name: str
    device: str
    is_model: bool = False


@dataclass(frozen=True)
class DeviceError:
    """An error about devices. Most often two sides were on different ones, or a worker used CUDA."""

    scope: str
    at_s: float
    sides: tuple[Side, ...]
    location: Location | None
    source: str
    in_worker: bool = False
    cause: str | None = None  # where it is neither of those
    memory_bytes: dict[str, int] = field(default_factory=dict)  # as an error about full memory gives them
    holdings: Holdings | None = None


@dataclass(frozen=True)
class Fit:
    """What one cell, block or script spent in a boosting library, on one kind of device."""

    library: str
    scope: str
    on_gpu: bool
    start_s: float
    end_s: float
    seconds: float
    location: Location | None
    source: str


@dataclass(frozen=True)
class MeasuredFix:
    """What `fix` found for a loader."""

    cure: str
    gain: float  # over several epochs
    first_gain: float
    later_gain: float
    code: str


@dataclass(frozen=True)
class Rank:
    """One process of a job, as its own recording has it."""

    number: int
    machine: Machine
    run: Run | None = None
    fate: str | None = None  # how it came to a bad end


@dataclass(frozen=True)
class Run:
    id: int
    name: str
    start_s: float
    total: Tally
    recent: Tally | None = None  # the last few seconds, while the run is live
    loaders: dict[str, Loader] = field(default_factory=dict)
    models: tuple[Model, ...] = ()
    timed_gpu: int | None = None  # the GPU whose idle time was measured in each wait
    compiled: bool = False
    sites: dict[str, SourceLine] = field(default_factory=dict)  # by the keys under which tallies hold their seconds
    no_lines: str | None = None  # why lines were not sampled
    batches_left: tuple[str, int] | None = None  # in the pass under way, with its loader's name
    device_error: DeviceError | None = None
    unseen: str | None = None  # why its wait for data could not be measured
    ranks: tuple[Rank, ...] = ()  # of a job that other processes ran; the other fields are then the first rank's
    lines_by_thread: str | None = None  # why lines were sampled with no signal, which misses some
    gpu_kind: str = DEFAULT_GPU_KIND  # that of its devices which an accelerator answers for
    cell: str | None = None  # where the user has named the run, the name that it would have had
    setup_s: float | None = None  # from the start of its cell, block or script to its first batch or step
    other_cells_s: float = 0.0  # how long cells that trained nothing have run, since the last one that did
    fixes: dict[str, MeasuredFix] = field(default_factory=dict)  # by loader, found after the run
    kept_graphs: SourceLine | None = None  # a line that keeps the graph of every step
    work: Work = Work()
    closing_s: float | None = None  # from its last batch or step to the end of its cell, block or script
    paused_lines: dict[str, PausedLine] = field(default_factory=dict)  # by the keys of `sites`, and "forward"

    @property
    def total_s(self) -> float:
        return (self.setup_s or 0.0) + self.total.elapsed_s + (self.closing_s or 0.0)

    @property
    def has_no_steps(self) -> bool:
        """A cell that was busy for long, with no batch and no model."""
        return bool(self.paused_lines) and not (
            self.loaders or self.total.updates or self.total.forwards or self.total.active_s
        )

    @property
    def label(self) -> str:
        return f"{self.name} ({self.cell})" if self.cell else self.name

    @property
    def live(self) -> bool:
        return self.recent is not None

    @property
    def idle_timed(self) -> bool:
        return self.timed_gpu is not None

    @cached_property
    def end_s(self) -> float:
        return self.start_s + self.total.elapsed_s

    @property
    def pass_left_s(self) -> float | None:
        if not (self.recent and self.batches_left and self.recent.active_s >= 1):
            return None
        name, left = self.batches_left
        counts = self.recent.loaders.get(name)
        return left * self.recent.active_s / counts.batches if counts and counts.batches else None

    def steps_in(self, tally: Tally) -> int:
        if self.is_opaque:
            return tally.batches
        return tally.updates if self.total.updates else tally.forwards

    @property
    def steps(self) -> int:
        return self.steps_in(self.total)

    @property
    def _model_seen(self) -> bool:
        """Compiled code hides its steps, but not that it runs."""
        total = self.total
        sampled = total.loop.get("backward") or total.loop.get("forward", 0) > total.active_s / 50
        return bool(total.updates or total.forwards or self.compiled or self.models or sampled)

    @property
    def is_opaque(self) -> bool:
        """The user's word is taken that a watched iterable feeds a model, such as one in C++, which we cannot see."""
        return not self._model_seen and any(loader.kind == "watched" for loader in self.loaders.values())

    @property
    def model_ran(self) -> bool:
        return self._model_seen or self.is_opaque

    @property
    def loads_data_once(self) -> bool:
        """As one pass of inference does. Keeping an example, or preparing it in advance, then saves nothing."""
        is_inference = self._model_seen and not self.total.updates
        return is_inference and all(each.passes <= 1 for each in self.total.loaders.values())

    @property
    def is_brief_test(self) -> bool:
        """Of a model, as against training or inference that is a job of its own."""
        return not (self.total.updates or self.is_opaque) and self.total.elapsed_s < BRIEF_TEST_S

    @property
    def trainer(self) -> str | None:
        return next(filter(None, (loader.trainer for loader in self.loaders.values())), None)

    @property
    def library(self) -> str:
        """The one whose settings the user knows: a trainer's, or else the framework's."""
        return (self.trainer or self.framework) if self.framework == "torch" else self.framework

    @property
    def framework(self) -> str:
        return self.models[0].library if self.models else "torch"

    @cached_property
    def trains(self) -> bool:
        """Training or inference, as against a peek at a batch or a pass that runs no model."""
        busy = (self.total.forwards or self.total.batches * self.model_ran) >= MIN_INFERENCE_STEPS
        slow = self.total.forwards >= 2 and self.total.active_s >= 3
        return self.total.updates > 0 or busy or slow or bool(self.ranks)

    @property
    def devices(self) -> set[str]:
        return {device for model in self.models for device in model.parameters}

    @property
    def gpu_indices(self) -> list[int]:
        return gpu_indices_of(self.models, self.gpu_kind)

    @property
    def gpu_devices(self) -> list[str]:
        return [f"{self.gpu_kind}:{index}" for index in self.gpu_indices]

    @cached_property
    def trains_on_gpu(self) -> bool:
        return self.trains and bool(self.gpu_indices)

    @property
    def inputs_independent(self) -> bool | None:
        """False for a policy, a diffusion model or a conversation, whose next input needs the last result."""
        is_given_items = self.work.through or any(loader.batch_size == 1 for loader in self.loaders.values())
        return True if self.work.independent is None and is_given_items else self.work.independent

    @property
    def is_eager(self) -> bool:
        """Whether TensorFlow updates the weights outside any graph, or makes a third of its model calls there."""
        return self.work.updates_eagerly or self.work.eager_calls >= max(EAGER_STEPS, self.total.forwards / 3)

    @property
    def is_split(self) -> bool:
        """Whether different weights are on different cards, as against a copy of the same on each."""
        holding = {device for model in self.models for device, count in model.parameters.items() if count}
        return sum(device.startswith(self.gpu_kind) for device in holding) > 1

    @property
    def on_cpu(self) -> bool:
        return self.devices == {"cpu"}


@dataclass(frozen=True)
class Recording:
    started_at: float  # seconds since the epoch
    machine: Machine
    runs: tuple[Run, ...] = ()
    points: tuple[Point, ...] = ()
    device_error: DeviceError | None = None  # the latest one that came before any step
    notes: tuple[str, ...] = ()
    running: str | None = None  # the cell, block or script at work
    ended_abruptly: bool = False
    fits: tuple[Fit, ...] = ()
    unwatched: str | None = None  # a script that a child process runs without a monitor
    failure: str | None = None  # how a script came to a bad end, such as "died of KeyError"
    tracebacks: dict[str, str] = field(default_factory=dict)  # of nbmonitor's own faults, by part

    def runs_before(self, run: Run) -> Iterator[Run]:
        """The latest first."""
        end = bisect.bisect_left(self.runs, run.id, key=lambda each: each.id)
        return (self.runs[index] for index in range(end - 1, -1, -1))

    def runs_since(self, time_s: float) -> tuple[Run, ...]:
        """Those that had not ended by then."""
        return self.runs[bisect.bisect_right(self.runs, time_s, key=lambda each: each.end_s) :]

    @cached_property
    def first_gpu_training(self) -> Run | None:
        return next(filter(attrgetter("trains_on_gpu"), self.runs), None)

    @cached_property
    def training_ended_s(self) -> float:
        return float(max(map(attrgetter("end_s"), filter(attrgetter("trains"), self.runs)), default=0.0))

    @property
    def standing_error(self) -> DeviceError | None:
        """That error, until training has worked since."""
        error = self.device_error
        return error if error and self.training_ended_s <= error.at_s else None

    @cached_property
    def latest(self) -> Run | None:
        """The run to show. A peek at a batch never displaces training."""
        return next((run for run in reversed(self.runs) if run.trains), self.runs[-1] if self.runs else None)
