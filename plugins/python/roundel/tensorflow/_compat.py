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
to_tensor_list = _from("python.data.util.structure", "to_tensor_list")
from_tensor_list = _from("python.data.util.structure", "from_compatible_tensor_list")
StrategyExtended = _from("python.distribute.distribute_lib", "StrategyExtendedV1")
UpdateContext = _from("python.distribute.distribute_lib", "UpdateContext")
container_of = _from("python.distribute.distribute_utils", "value_container")
add_control_inputs = require(tf, "Operation._add_control_inputs", _FRAMEWORK)

_EagerTensor = _from("python.framework.ops", "EagerTensor")
_from("python.eager.polymorphic_function.concrete_function", "ConcreteFunction._call_flat")
_op_def = _from("python.framework.op_def_registry", "get")
_mirror, *_mirrored_kinds = (
    _from("python.distribute.distribute_utils", name)
    for name in ("create_mirrored_variable", "VARIABLE_CLASS_MAPPING", "VARIABLE_POLICY_MAPPING")
)
_context = _from("python.eager.context", "context")
_autograph = importlib.import_module("tensorflow.python.autograph.core.config")
_DoNotConvert = _from("python.autograph.core.config", "DoNotConvert")
_Shuffle = _from("python.data.ops.shuffle_op", "_ShuffleDataset")
_from("python.autograph.core.config", "CONVERSION_RULES")
_from("python.eager.context", "Context.get_function_def")
_from("python.eager.context", "Context.ensure_initialized")
_from("python.framework.auto_control_deps", "AutomaticControlDependencies.run_independently")
require(tf, "data.Dataset._inputs", _FRAMEWORK)
require(tf, "data.Dataset._flat_structure", _FRAMEWORK)
require(tf, "Graph._create_op_internal", _FRAMEWORK)
require_assigned([tf.Graph.__init__], "experimental_acd_manager", _FRAMEWORK)
require_assigned([_from("python.eager.context", "Context").__init__], "_initialized", _FRAMEWORK)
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


def mirrored_variable(strategy: Any, create: Callable[..., list[Any]], **options: Any) -> Any:
    """One of TensorFlow's own distributed variables, around those that `create` makes."""
    return _mirror(strategy, create, *_mirrored_kinds, **options)


def keep_autograph_out_of(package: str) -> None:
    rules = vars(_autograph)
    rules["CONVERSION_RULES"] = (_DoNotConvert(package), *rules["CONVERSION_RULES"])


def function_def(name: str) -> Any:
    return _context().get_function_def(name)


def is_branch_or_loop(graph: Any) -> bool:
    return isinstance(graph, _ControlFlowGraph)


def before_devices_start(prepare: Callable[[], None]) -> None:
    """Calls it once, just before TensorFlow starts its devices, unless it has done so already."""
    context = _context()

    def prepare_and_start() -> None:
        if vars(context).pop("ensure_initialized", None) is not None:
            prepare()
        context.ensure_initialized()

    if not context._initialized:
        vars(context)["ensure_initialized"] = prepare_and_start


def choose_spec_of_slices(choose: Callable[[Any, Any], Any]) -> None:
    """It gets the slices and the arguments of their plain spec, and gives another spec or None."""
    plain = require(tf, "IndexedSlices._type_spec", _FRAMEWORK).fget

    def type_spec(slices: Any) -> Any:
        spec = plain(slices)
        return choose(slices, spec._serialize()) or spec

    tf.IndexedSlices._type_spec = property(type_spec)


def is_eager_tensor(value: Any) -> bool:
    return type(value) is _EagerTensor


def call_flat(trace: Any, tensors: list[Any]) -> Any:
    """Calls a concrete function, without checking that the tensors fit it."""
    return trace._call_flat(tensors, trace.captured_inputs)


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


def flat_structure_of(dataset: Any) -> dict[str, Any]:
    """The attributes that a raw op takes for its elements."""
    return dict(dataset._flat_structure)


def is_stateful(op_type: str) -> bool:
    definition = _op_def(op_type)
    return definition is not None and bool(definition.is_stateful)


def is_unseeded_shuffle(dataset: Any) -> bool:
    if not isinstance(dataset, _Shuffle):
        return False
    return [tf.get_static_value(each) for each in (dataset._seed, dataset._seed2)] == [0, 0]
