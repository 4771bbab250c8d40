"""Running totals of a run. Any stretch of it is the difference of two tallies."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, TypeVar

T = TypeVar("T")

PHASES = ("forward", "backward", "optimizer")
EXCHANGE = "exchange"  # in a collective call, with the other ranks
HIDDEN = "hidden"  # host time during which the GPU was still at work
AHEAD = "ahead"  # the same, while the host launched more
LONG_CALL = "long call"  # inside the model on a GPU: a wait for it, or slow work on the host
STREAMING = "streaming"  # inside the model, fetching weights that are kept in RAM or on disk
UNSEEN = "unseen"  # on a line that could not be seen, or not be told from the model's


@dataclass
class Wait:
    """Time that the host waited, and for the part of it that was timed on the GPU, how long that was idle."""

    host_s: float = 0.0
    timed_s: float = 0.0
    timed_idle_s: float = 0.0

    def add_timing(self, host_s: float, idle_s: float) -> None:
        self.timed_s += host_s
        self.timed_idle_s += idle_s

    @property
    def idle_s(self) -> float:
        """The GPU's idle time, with the untimed waits taken to be like the timed ones."""
        if self.timed_s <= 0:
            return self.host_s
        return self.host_s * min(1.0, max(0.0, self.timed_idle_s / self.timed_s))


@dataclass
class Mean:
    total: float = 0.0
    weight: float = 0.0

    def add(self, value: float, weight: float = 1.0) -> None:
        self.total += value * weight
        self.weight += weight

    @property
    def value(self) -> float | None:
        return self.total / self.weight if self.weight > 1e-9 else None


@dataclass
class Load:
    """The making of batches, in the training process or in workers."""

    batches: int = 0
    wall_s: float = 0.0
    wall_squares: float = 0.0
    cpu_s: float = 0.0
    helper_cpu_s: float = 0.0  # on other threads meanwhile
    queued_s: float = 0.0  # ready to run, with no core free
    jump_squares: float = 0.0  # of the change in `wall_s` from each batch of a worker to its next

    def add(self, other: Load) -> None:
        add_to(self, other)


@dataclass
class Calls:
    """The calls of a run's largest model whose inputs were looked at. In training, those are the first few."""

    calls: int = 0
    updates: int = 0  # in the same time
    with_graph: int = 0  # calls that prepared a backward pass
    begun: int = 0  # calls on new examples, where their number could be told
    examples: int = 0
    single: int = 0  # begun on one example
    positions: int = 0  # in all calls on tokens: rows times length
    masked: int = 0  # calls that came with an attention mask
    continued: int = 0  # calls that added a token to the texts of the call before
    uncached: int = 0  # of those, the ones that were given the whole texts again
    generated: int = 0  # tokens


@dataclass
class Masks:
    """The attention masks that could be read, because they were on the CPU."""

    rows: int = 0
    positions: int = 0
    tokens: int = 0
    needed: int = 0  # the positions, had each batch been only as long as its longest text


@dataclass
class LoaderTally:
    batches: int = 0
    samples: int = 0
    passes: int = 0
    worker_starts: int = 0
    wait: Wait = field(default_factory=Wait)
    start: Wait = field(default_factory=Wait)
    queue: Mean = field(default_factory=Mean)
    step_s: float = 0.0  # from handing over a batch until the next is asked for
    load: Load = field(default_factory=Load)
    first_load: Load = field(default_factory=Load)  # each worker's first batch
    lines: dict[str, float] = field(default_factory=dict)  # sampled seconds of loading, by line
    trained_on: int = 0  # batches after which the weights were updated
    hand_over: Mean = field(default_factory=Mean)  # CPU seconds in which the loop's thread took a worker's batch
    forward_s: float = 0.0  # sampled in a model, while it had a batch of this loader
    first_pass: Mean = field(default_factory=Mean)  # the seconds of its waits and their number, once it has ended

    @property
    def usual_load(self) -> Load:
        """Workers' first batches stand in only where there were no others."""
        return self.load if self.load.batches > 0 else self.first_load

    def stalled_s(self, idle_timed: bool) -> float:
        return self.wait.idle_s + self.start.idle_s if idle_timed else self.wait.host_s + self.start.host_s

    @property
    def only_evaluates(self) -> bool:
        return self.forward_s > 0 and not self.trained_on

    @property
    def in_use_s(self) -> float:
        return self.step_s + self.wait.host_s + self.start.host_s


@dataclass
class Tally:
    elapsed_s: float = 0.0
    between_s: float = 0.0
    warmup_s: float = 0.0
    updates: int = 0
    forwards: int = 0
    loaders: dict[str, LoaderTally] = field(default_factory=dict)
    readings: dict[str, Mean] = field(default_factory=dict)
    loop: dict[str, float] = field(default_factory=dict)  # sampled seconds outside loaders, by line or kind of work
    exchange_s: float | None = None  # waiting at the end of backward passes for the other ranks' gradients
    # Where no lines are sampled: the time that hooks saw go to the model, and between its steps to other code.
    model_s: float | None = None
    outside_s: float | None = None
    calls: Calls = field(default_factory=Calls)
    masks: Masks = field(default_factory=Masks)
    loop_squares: float = 0.0  # of the seconds that each sample in `loop` stands for
    updates_apart: int = 0  # made after every loader had run out, as on the batches that `itertools.cycle` keeps
    waited_in_graphs_s: float = 0.0  # for batches, where samples cannot tell that from the model's work

    def sampling_error(self, share: float) -> float:
        """The standard error of that share of the loop's samples."""
        total_s = sum(self.loop.values())
        return math.sqrt(max(0.0, share * (1 - share) * self.loop_squares)) / total_s if total_s > 0 else 0.0

    @property
    def active_s(self) -> float:
        """The time that decides the verdict."""
        return max(0.0, self.elapsed_s - self.between_s - self.warmup_s)

    @property
    def batches(self) -> int:
        return sum(loader.batches for loader in self.loaders.values())

    @property
    def samples(self) -> int:
        return sum(loader.samples for loader in self.loaders.values())

    @property
    def main_loader(self) -> str | None:
        """The one that was trained on most, or else that gave the most batches."""
        counts = {name: (each.trained_on, each.batches) for name, each in self.loaders.items()}
        return max(counts, key=counts.__getitem__, default=None)

    def mean(self, series: str) -> float | None:
        return self.readings[series].value if series in self.readings else None


def add_to(totals: T, more: T) -> None:
    """For a record of numbers."""
    vars(totals).update({name: amount + vars(more)[name] for name, amount in vars(totals).items()})


def since(now: T, earlier: T | None) -> T:
    """What was added to `earlier` to reach `now`. With no `earlier`, a copy that shares nothing with it."""
    added: T = _difference(now, earlier)
    return added


def _difference(now: Any, earlier: Any) -> Any:
    """Runs at every poll, so the numbers, which are nearly all of it, get no call of their own."""
    is_record = type(now) is not dict
    # A copy first: the training thread may add a key meanwhile. `vars` would make its later writes to a record slower.
    added = {name: getattr(now, name) for name in now.__dataclass_fields__} if is_record else now.copy()
    before = {} if earlier is None else vars(earlier) if is_record else earlier
    for key, value in added.items():
        if isinstance(value, (float, int)):
            if before and (old := before.get(key)):
                added[key] = value - old
        elif value is not None:
            added[key] = _difference(value, before.get(key))
    return type(now)(**added) if is_record else added
