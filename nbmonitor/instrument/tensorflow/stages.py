"""Reads a tf.data pipeline: its stages as they were written, and their times as its autotuner measures them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import tensorflow as tf

from nbmonitor.instrument import source_lines
from nbmonitor.instrument.tensorflow import compat
from nbmonitor.line_profiler import usercode
from nbmonitor.line_profiler.stack_sample import CodePosition
from nbmonitor.recording.records import Loader, Stage
from nbmonitor.recording.run_recorder import RunRecorder

MAX_STAGES = 64  # bounds the walk along a pipeline that was built in a loop
CALLS = {"Map": "map", "ParallelMap": "map", "Interleave": "interleave", "ParallelInterleave": "interleave"}
PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc", "GeneratorDataset"}
MAP_NODES = ("Map", "ParallelMap", "ParallelMapV2", "MapAndBatch")
# These hand over from a buffer that another thread fills.
AHEAD_NODES = ("Prefetch", "MapAndBatch", "Parallel")
PASSING_NODES = ("Root", "FiniteTake", "InfiniteTake", "FiniteSkip", "FiniteRepeat", "ForeverRepeat", "AssertCard")


def chain(dataset: Any) -> Iterator[Any]:
    """From the last stage back to the sources."""
    pending = [dataset]
    for _ in range(MAX_STAGES):
        if pending:
            yield pending[-1]
            pending += reversed(compat.inputs_of(pending.pop()))


def _kind(dataset: Any) -> str:
    return type(dataset).__name__.strip("_").removesuffix("Dataset")


def batch_size(dataset: Any) -> int | None:
    size: Any = next((size for size in map(compat.batch_size_of, chain(dataset)) if size is not None), None)
    return int(size.numpy()) if hasattr(size, "numpy") else None


def prefetches(dataset: Any) -> bool:
    """As written. TensorFlow may add it by itself, which only `measure` sees."""
    return any(_kind(each).startswith(("Prefetch", "Parallel")) for each in chain(dataset))


def cache_of(dataset: Any) -> str | None:
    return ".cache()" if any(_kind(each) == "Cache" for each in chain(dataset)) else None


def _uncached(dataset: Any) -> Iterator[Any]:
    """Whatever feeds a cache works during one pass only."""
    for each in chain(dataset):
        if _kind(each) == "Cache":
            return
        yield each


def written(run: RunRecorder, dataset: Any) -> tuple[Stage, ...]:
    """Last first."""
    stages = (_stage(run, _kind(each), *mapped) for each in _uncached(dataset) if (mapped := compat.mapped_by(each)))
    return tuple(filter(None, stages))


def _stage(run: RunRecorder, kind: str, function: Any, graph: Any) -> Stage | None:
    operations = compat.kinds_of_operation(graph)
    call = "from_generator" if "GeneratorDataset" in operations else CALLS.get(kind)
    if call is None:
        return None
    function = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    code = getattr(function, "__code__", None)
    name = "" if call == "from_generator" else getattr(function, "__name__", type(function).__name__).strip("<>")
    file, line = (code.co_filename, code.co_firstlineno) if code and usercode.is_users(code.co_filename) else ("", 0)
    return Stage(
        site=source_lines.key_of(run, CodePosition(file, line, name, f"{call}({name or '…'})", True), "item"),
        call=call,
        function=name,
        parallel=kind.startswith("Parallel"),
        reads_files="ReadFile" in operations,
        in_python=bool(operations & PYTHON_OPS),
    )


def measure(loader: Loader, dataset: Any, iterator_handle: Any) -> dict[str, Any] | None:
    """What is learned about the loader, or None if it is too early to say.

    TensorFlow rewrites a pipeline before it runs it, so what is serial as written may not be.
    """
    try:
        proto = tf.raw_ops.IteratorGetModelProto(iterator=iterator_handle)
    except (AttributeError, tf.errors.OpError):  # an older TensorFlow, or autotuning is off
        return {}
    model = compat.AUTOTUNE_MODEL.get().FromString(proto.numpy())
    nodes: list[Any] = []
    pending = [model.output]
    while pending and len(nodes) < 4 * MAX_STAGES:
        nodes.append(model.nodes[pending.pop()])
        pending += reversed(nodes[-1].inputs)
    batches = nodes[0].num_elements
    if batches < 2:
        return None
    uncached = nodes[: next((n for n, node in enumerate(nodes) if "Cache" in node.name), len(nodes))]
    maps = [node for node in uncached if node.name in MAP_NODES]
    written_maps = filter(None, map(compat.mapped_by, filter(_is_map, _uncached(dataset))))
    stateful = [bool(compat.stateful_operations(graph)) for _, graph in written_maps]
    timed = zip(maps, stateful, strict=True) if len(maps) == len(stateful) else iter(())
    stages = []
    for stage in loader.stages:
        if stage.call == "map" and (found := next(timed, None)):
            node, is_stateful = found
            made_parallel = node.name != "Map" and not (node.name == "MapAndBatch" and is_stateful)
            stage = replace(stage, parallel=stage.parallel or made_parallel, batch_s=_each_s([node], batches))
        elif stage.call == "from_generator":
            stage = replace(stage, batch_s=_each_s([n for n in uncached if n.name == "Generator"], batches))
        stages.append(stage)
    last = next((node.name for node in nodes if not node.name.startswith(PASSING_NODES)), "")
    return {"stages": tuple(stages), "prefetches": last.startswith(AHEAD_NODES)}


def _is_map(dataset: Any) -> bool:
    return CALLS.get(_kind(dataset)) == "map"


def _each_s(nodes: list[Any], batches: int) -> float | None:
    return float(sum(node.processing_time for node in nodes) / 1e9 / batches) if nodes else None
