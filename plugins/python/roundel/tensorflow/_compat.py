"""Every private name of TensorFlow's that this package needs."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from .._runtime.private_names import require, require_assigned

_FRAMEWORK = f"TensorFlow {tf.__version__}"


def _from(module: str, path: str) -> Any:
    return require(importlib.import_module(f"tensorflow.{module}"), path, _FRAMEWORK)


custom_call = _from("compiler.tf2xla.python.xla", "custom_call_v2")
is_in_xla = _from("python.ops.control_flow_util", "GraphOrParentsInXlaContext")
is_saving: Callable[[], bool] = _from("python.saved_model.save_context", "in_save_context")
# Unlike tf.switch_case(), it can keep the branches that are not taken from costing time.
indexed_case = _from("python.ops.cond_v2", "indexed_case")
add_control_inputs = require(tf, "Operation._add_control_inputs", _FRAMEWORK)

_context = _from("python.eager.context", "context")
_autograph = importlib.import_module("tensorflow.python.autograph.core.config")
_DoNotConvert = _from("python.autograph.core.config", "DoNotConvert")
_Shuffle = _from("python.data.ops.shuffle_op", "_ShuffleDataset")
_from("python.autograph.core.config", "CONVERSION_RULES")
_from("python.eager.context", "Context.get_function_def")
_from("python.framework.auto_control_deps", "AutomaticControlDependencies.run_independently")
require(tf, "data.Dataset._inputs", _FRAMEWORK)
require(tf, "Graph._create_op_internal", _FRAMEWORK)
require_assigned([tf.Graph.__init__], "experimental_acd_manager", _FRAMEWORK)
require_assigned([_Shuffle.__init__], "_seed _seed2", _FRAMEWORK)

_ControlFlowGraph = _from("python.ops.control_flow_v2_func_graphs", "ControlFlowFuncGraph")

# TensorFlow 2.15 comes with Keras 2, whose variables are TensorFlow's own.
_HAS_KERAS_3 = not keras.__version__.startswith("2.")
if _HAS_KERAS_3:
    require_assigned(
        [each.__init__ for each in keras.Variable.__mro__], "_value", f"Keras {keras.__version__}"
    )


def is_keras_variable(value: Any) -> bool:
    return _HAS_KERAS_3 and isinstance(value, keras.Variable)


def unwrap(variable: Any) -> Any:
    """The tf.Variable inside one of Keras 3's. Its `value` may be a cast copy."""
    return variable._value if is_keras_variable(variable) else variable


def keep_autograph_out_of(package: str) -> None:
    rules = vars(_autograph)
    rules["CONVERSION_RULES"] = (_DoNotConvert(package), *rules["CONVERSION_RULES"])


def function_def(name: str) -> Any:
    return _context().get_function_def(name)


def is_branch_or_loop(graph: Any) -> bool:
    return isinstance(graph, _ControlFlowGraph)


def dependency_manager(graph: Any) -> Any:
    """It puts a tf.function's stateful ops in order. Other graphs have None."""
    return graph.experimental_acd_manager


def on_each_new_op(graph: Any, note: Callable[[Any], None]) -> None:
    create = graph._create_op_internal

    def create_and_note(*arguments: Any, **options: Any) -> Any:
        op = create(*arguments, **options)
        note(op)
        return op

    graph._create_op_internal = create_and_note


def inputs_of_dataset(dataset: Any) -> Any:
    return dataset._inputs()


def is_unseeded_shuffle(dataset: Any) -> bool:
    if not isinstance(dataset, _Shuffle):
        return False
    return [tf.get_static_value(each) for each in (dataset._seed, dataset._seed2)] == [0, 0]
