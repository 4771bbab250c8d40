"""The recording: everything that diagnosis and the views may know. Times count from its start."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from nbmonitor.recording.tally import Tally
from nbmonitor.recording.timeline import Point

# Fewer forwards than this, with no update, are a look at the model rather than a job.
MIN_INFERENCE_STEPS = 10


@dataclass(frozen=True)
class Gpu:
    index: int  # as in "cuda:0"
    slot: int  # NVML's number for it, which names its series
    name: str | None
    memory_bytes: int | None
    has_tensor_cores: bool | None = None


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


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


# In a loader: fetching an item, or collating. In the loop: plain code, the model's own, a line that may wait
# for the GPU, a copy to the GPU, tensor work beside the GPU, or autograd's anomaly detection.
SiteKind = Literal["item", "collate", "host", "model", "sync", "copy", "cpu-tensors", "anomaly"]


@dataclass(frozen=True)
class Site:
    """A sampled line. Where none is the user's, only the library's function is known."""

    location: Location | None
    source: str
    call: str | None
    kind: SiteKind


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


@dataclass(frozen=True)
class Side:
    name: str
    device: str
    is_model: bool = False


@dataclass(frozen=True)
class DeviceError:
    """An error raised because two sides were on different devices, or because a worker used CUDA."""

    scope: str
    at_s: float
    sides: tuple[Side, ...]
    location: Location | None
    source: str
    in_worker: bool = False


@dataclass(frozen=True)
class Run:
    id: int
    name: str
    start_s: float
    total: Tally
    recent: Tally | None = None  # the last few seconds, while the run is live
    loaders: dict[str, Loader] = field(default_factory=dict)
    models: tuple[Model, ...] = ()
    timed_gpu: int | None = None  # the GPU whose wait CUDA events measured
    compiled: bool = False
    sites: dict[str, Site] = field(default_factory=dict)
    no_lines: str | None = None  # why lines were not sampled
    batches_left: tuple[str, int] | None = None  # in the pass under way, with its loader's name
    device_error: DeviceError | None = None

    @property
    def live(self) -> bool:
        return self.recent is not None

    @property
    def idle_timed(self) -> bool:
        return self.timed_gpu is not None

    @property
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
        return tally.updates if self.total.updates else tally.forwards

    @property
    def steps(self) -> int:
        return self.steps_in(self.total)

    @property
    def model_ran(self) -> bool:
        """Compiled code hides its steps, but not that it runs."""
        sampled = self.total.loop.get("backward") or self.total.loop.get("forward", 0) > self.total.active_s / 50
        return bool(self.steps or self.compiled or self.models or sampled)

    @property
    def trains(self) -> bool:
        """Training or inference, as against a peek at a batch or a pass that runs no model."""
        busy = (self.total.forwards or self.total.batches * self.model_ran) >= MIN_INFERENCE_STEPS
        slow = self.total.forwards >= 2 and self.total.active_s >= 3
        return self.total.updates > 0 or busy or slow

    @property
    def devices(self) -> set[str]:
        return {device for model in self.models for device in model.parameters}

    @property
    def cuda_indices(self) -> list[int]:
        return sorted({int(d.partition(":")[2] or 0) for d in self.devices if d.startswith("cuda")})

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

    @property
    def standing_error(self) -> DeviceError | None:
        """That error, until training has worked since."""
        error = self.device_error
        return error if error and not any(run.trains and run.end_s > error.at_s for run in self.runs) else None

    @property
    def latest(self) -> Run | None:
        """The run to show. A peek at a batch never displaces training."""
        return next((run for run in reversed(self.runs) if run.trains), self.runs[-1] if self.runs else None)
