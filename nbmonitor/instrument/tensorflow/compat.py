"""Every private name of TensorFlow and Keras that nbmonitor uses. It imports neither.

The names of modules and classes are checked as their part wakes. Those of an object can be checked only as they are
read, so their functions are called under the guard of the part that needs them.
"""

from __future__ import annotations

import inspect
from typing import Any

from nbmonitor.instrument.private_names import PrivateName

# The parts, as a note names them.
FETCHES = "tf.data timing"
DISTRIBUTED_FETCHES = "timing distributed data sets"
IN_GRAPH = "timing tf.data inside graphs"
GRAPH_LOOPS = "timing loops over a data set inside graphs"
PIPELINES = "reading tf.data pipelines"
FUNCTIONS = "following tf.function"
TRACING = "timing the tracing of tf.function"
RETRACING = "counting the traces of tf.function"
EAGER = "counting eager TensorFlow steps"
KERAS = "counting eager Keras steps"

_ITERATOR = "tensorflow.python.data.ops.iterator_ops:OwnedIterator"
_DISTRIBUTE = "tensorflow.python.distribute.input_lib:Distributed"
_FUNCTION = "tensorflow.python.eager.polymorphic_function"

MAKES_ITERATOR = [PrivateName(FETCHES, f"{_ITERATOR}._create_iterator")]
FETCHES_BATCH = [PrivateName(FETCHES, f"{_ITERATOR}.{name}") for name in ("_next_internal", "get_next_as_optional")]
MAKES_DISTRIBUTED_ITERATOR = [
    PrivateName(DISTRIBUTED_FETCHES, f"{_DISTRIBUTE}{name}.__iter__") for name in ("Dataset", "DatasetsFromFunction")
]
FETCHES_DISTRIBUTED_BATCH = [
    PrivateName(DISTRIBUTED_FETCHES, f"{_DISTRIBUTE}IteratorBase.{name}")
    for name in ("get_next", "get_next_as_optional")
]
IS_IN_XLA = PrivateName(IN_GRAPH, "tensorflow.python.ops.control_flow_util:GraphOrParentsInXlaContext")
IS_SAVING = PrivateName(IN_GRAPH, "tensorflow.python.saved_model.save_context:in_save_context")
LOOP_OVER_DATASET = PrivateName(GRAPH_LOOPS, "tensorflow.python.data.ops.dataset_autograph:_general_purpose_scan")
AUTOTUNE_MODEL = PrivateName(PIPELINES, "tensorflow.core.framework.model_pb2:ModelProto")
CALL_FUNCTION = PrivateName(FUNCTIONS, f"{_FUNCTION}.concrete_function:ConcreteFunction._call_flat")
UNWRITTEN_INPUTS = PrivateName(
    FUNCTIONS, "tensorflow.python.framework.auto_control_deps_utils:get_read_only_resource_input_indices_graph"
)
TRACE_FUNCTION = PrivateName(TRACING, f"{_FUNCTION}.tracing_compilation:_create_concrete_function")
KERAS_STEP = PrivateName(KERAS, "keras.src.optimizers.base_optimizer:BaseOptimizer.apply")


# Data sets and iterators


def dataset_of(iterator: Any) -> Any | None:
    return vars(iterator).get("_dataset")


def undistributed(dataset: Any) -> Any:
    return vars(dataset).get("_original_dataset", dataset)


def handle_of(owner: Any) -> Any | None:
    """The tensor by which a graph knows an iterator or a data set."""
    stored = vars(owner)
    return stored.get("_iterator_resource", stored.get("_variant_tensor_attr"))


def strategy_of(iterator: Any) -> Any | None:
    return getattr(iterator, "_strategy", None)


def inputs_of(dataset: Any) -> list[Any]:
    return list(dataset._inputs())


def batch_size_of(dataset: Any) -> Any | None:
    return vars(dataset).get("_batch_size")


def mapped_by(dataset: Any) -> tuple[Any, Any] | None:
    """The function that a stage runs, as it was written and as a graph."""
    mapped = vars(dataset).get("_map_func")
    return mapped and (mapped._func, mapped.function.graph)


# Graphs and variables


def being_traced(arguments: tuple[Any, ...]) -> tuple[Any, bool]:
    """From those of `TRACE_FUNCTION`: the function as it was written, and whether this `tf.function` has a trace."""
    options = arguments[3]
    return inspect.unwrap(options.python_function), bool(options.function_cache and options.function_cache.values())


def kinds_of_operation(graph: Any) -> set[str]:
    """Those in the functions that it calls too."""
    called = (node.op for function in graph._functions.values() for node in function.cached_definition.node_def)
    return {operation.type for operation in graph.get_operations()} | set(called)


def stateful_operations(graph: Any) -> list[Any]:
    return [operation for operation in graph.get_operations() if operation._is_stateful]


def copies_of(variable: Any) -> list[Any]:
    """One for each replica."""
    return list(getattr(variable, "_values", None) or [variable])


def variables_trained_by(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables)
