"""Every private name of Keras 3 that distribute() needs."""

from __future__ import annotations

import importlib
from typing import Any

import keras

from ..._runtime.private_names import require, require_assigned
from .._compat import layers_of

_FRAMEWORK = f"Keras {keras.__version__}"


def _module(name: str) -> Any:
    return importlib.import_module(f"keras.src.{name}")


def _from(module: str, path: str) -> Any:
    return require(_module(module), path, _FRAMEWORK)


EpochIterator = _from("trainers.epoch_iterator", "EpochIterator")
DataAdapter = _from("trainers.data_adapters.data_adapter", "DataAdapter")
adapter_for = _from("trainers.data_adapters", "get_data_adapter")
are_arrays = _from("trainers.data_adapters.array_data_adapter", "can_convert_arrays")
is_tf_dataset = _from("trainers.data_adapters", "is_tf_dataset")
DatasetAdapter = _from("trainers.data_adapters.tf_dataset_adapter", "TFDatasetAdapter")
class_weighting = _from("trainers.data_adapters.tf_dataset_adapter", "make_class_weight_map_fn")

_SLICING = "trainers.data_adapters.array_slicing"
sliceable = _from(_SLICING, "convert_to_sliceable")
split_off_validation = _from(_SLICING, "train_validation_split")
SparseRows = _from(_SLICING, "TensorflowSparseWrapper")
gather_sparse_rows = _from(_SLICING, "slice_tensorflow_sparse_wrapper")

CompileLoss = _from("trainers.compile_utils", "CompileLoss")
# Every loss ends with this module's reduce_weighted_values().
loss_module = _module("losses.loss")
_from("losses.loss", "reduce_weighted_values")
mask_of = _from("backend.common.masking", "get_keras_mask")
set_mask = _from("backend.common.masking", "set_keras_mask")
global_seed_generator = _from("random.seed_generator", "global_seed_generator")
plain_logs = _from("utils.python_utils", "pythonify_logs")
most_epochs = getattr(keras.config, "max_epochs", lambda: None)

_from("trainers.epoch_iterator", "EpochIterator._enumerate_iterator")
require_assigned([keras.Model.compile], "_compile_metrics _compile_loss", _FRAMEWORK)
require(keras.Model, "_symbolic_build", _FRAMEWORK)
require(keras.Model, "_get_metrics_result_or_logs", _FRAMEWORK)
require(keras.Model, "_should_eval", _FRAMEWORK)
require(keras.Model, "_assert_compile_called", _FRAMEWORK)
require_assigned([keras.metrics.MeanMetricWrapper.__init__], "_fn _fn_kwargs", _FRAMEWORK)
require_assigned(
    [keras.callbacks.BackupAndRestore.__init__],
    "_training_metadata_path _current_epoch",
    _FRAMEWORK,
)
require_assigned(
    [_from("trainers.data_adapters.array_data_adapter", "ArrayDataAdapter").__init__],
    "_inputs _num_samples",
    _FRAMEWORK,
)


def concatenate_tensors(tensors: list[Any]) -> Any:
    """As predict() does on TensorFlow, where rows of different shapes make a ragged tensor."""
    return _from("backend.tensorflow.trainer", "potentially_ragged_concat")(tensors)


def arrays_of(adapter: Any) -> tuple[Any, int]:
    """The arrays as one batch, with any class weights as sample weights, and their length."""
    return adapter._inputs, adapter._num_samples


def executions_of(iterator: Any) -> Any:
    """An epoch's first and last step of each execution, and the iterator to take them from."""
    return iterator._enumerate_iterator()


def build_from(model: Any, batch: Any) -> None:
    """Builds the layers, the compiled loss and metrics and the optimizer, without running them."""
    model._symbolic_build(data_batch=batch)


def has_unbuilt_parts(model: Any) -> bool:
    parts = *layers_of(model), model._compile_metrics, model._compile_loss
    return not all(each.built for each in parts if each is not None)


def final_logs(model: Any, last_logs: Any) -> Any:
    return model._get_metrics_result_or_logs(last_logs)


def validates_after(model: Any, epoch: int, frequency: Any) -> bool:
    return bool(model._should_eval(epoch, frequency))


def require_compiled(model: Any, method: str) -> None:
    model._assert_compile_called(method)


def function_of(metric: Any) -> tuple[Any, dict[str, Any]]:
    return metric._fn, metric._fn_kwargs


def metadata_path_of(backup: Any) -> str:
    return str(backup._training_metadata_path)


def set_backup_epoch(backup: Any, epoch: int) -> None:
    backup._current_epoch = epoch
