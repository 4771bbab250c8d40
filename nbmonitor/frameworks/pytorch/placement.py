"""Where the models that run keep their parameters. A copy that is never called is never seen."""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import DataParallel, Module
from torch.nn.parameter import is_lazy

from nbmonitor.recording.records import Model
from nbmonitor.stacks.names import name_of

MAX_MODELS = 8
MAX_PARTS = 4


def count_by_device(parameters: Iterable[Tensor | None]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for parameter in parameters:
        if parameter is not None and not is_lazy(parameter):
            counts[str(parameter.device)] += parameter.numel()
    return counts


def has_weights(module: Module) -> bool:
    """Tells a model from a loss or a metric, which are modules too. Quantised layers pack theirs."""
    return any(len(part._parameters) or "quantized" in type(part).__module__ for part in module.modules())


def trained_by(optimizer: Any) -> Model:
    if hasattr(optimizer, "param_groups"):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    else:  # Keras
        parameters = [variable.value for variable in optimizer._trainable_variables]
    return Model("model", dict(count_by_device(parameters)))


def _is_offloaded(module: Module) -> bool:
    """Something moves its weights for it: accelerate's hooks, or FSDP."""
    return "_hf_hook" in vars(module) or "hf_device_map" in vars(module) or "FSDP" in type(module).__name__


@dataclass
class _Seen:
    name: str
    root: weakref.ref[Module]
    offloaded: bool = False
    called: set[int] = field(default_factory=set)
    autocast: bool = False


class Survey:
    """The models called during one stretch of steps."""

    def __init__(self, names: weakref.WeakKeyDictionary[Any, str]) -> None:
        self._names = names
        self._models: dict[int, _Seen] = {}
        self._current: _Seen | None = None

    def enter(self, root: Module) -> None:
        if len(self._models) >= MAX_MODELS:
            self._current = None
            return
        name = self._names.get(root) if type(root).__hash__ is object.__hash__ else type(root).__name__
        if name is None:
            name = name_of(lambda value: value is root, sys._getframe()) or type(root).__name__
            self._names[root] = name
        self._current = self._models[id(root)] = _Seen(name, weakref.ref(root), offloaded=_is_offloaded(root))

    def called(self, module: Module) -> None:
        if self._current:
            self._current.called.add(id(module))
            self._current.autocast |= torch.is_autocast_enabled()

    def models(self) -> dict[int, Model]:
        found = ((key, _describe(seen)) for key, seen in list(self._models.items()))
        return {key: model for key, model in found if model}


def _describe(seen: _Seen) -> Model | None:
    root = seen.root()
    if root is None:
        return None
    parts = {
        name: (part, counts)
        for name, part in root.named_modules()
        if (counts := count_by_device(part._parameters.values()))
    }
    ran = {name: part for name, part in parts.items() if id(part[0]) in seen.called}
    # Compiled, scripted and replicated models do not call their layers, so a CPU part may be a mere copy.
    ran = ran or {name: part for name, part in parts.items() if "cpu" not in part[1]} or parts
    parameters = sum((counts for _, counts in ran.values()), Counter[str]())
    if isinstance(root, DataParallel) and root.device_ids and parameters:
        parameters.update({f"cuda:{index}": 0 for index in root.device_ids})
    on_cpu = {name: part for name, (part, counts) in ran.items() if "cpu" in counts}
    elsewhere = [name for name, (_, counts) in ran.items() if set(counts) != {"cpu"}]
    # A hook before a layer is how weights are streamed to the GPU by hand.
    streamed = any(_is_offloaded(part) or part._forward_pre_hooks for part in on_cpu.values())
    return Model(
        name=seen.name,
        parameters=dict(parameters) or {"cpu": 0},
        cpu_parts=_outermost(on_cpu, elsewhere) if elsewhere else (),
        full_precision=not seen.autocast and all(each.dtype == torch.float32 for each in root.parameters()),
        offloaded=seen.offloaded or "meta" in parameters or streamed,
    )


def _outermost(on_cpu: Iterable[str], elsewhere: list[str]) -> tuple[str, ...]:
    """The largest submodules that are wholly on the CPU."""
    parts: dict[str, None] = {}
    for name in on_cpu:
        words = name.split(".")
        prefixes = (".".join(words[: n + 1]) for n in range(len(words)))
        whole = (p for p in prefixes if not any(f"{other}.".startswith(f"{p}.") for other in elsewhere))
        parts[next(whole, name)] = None
    return tuple(parts)[:MAX_PARTS]
