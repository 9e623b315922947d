"""Every private name of Keras' that sharding needs."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras

from ..._runtime.private_names import require
from ..._runtime.sharded import Sharded

# The optimizer's methods that _optimizer.py overrides.
_STEPS = (
    "_apply_weight_decay _backend_apply_gradients _backend_increment_gradient_accumulators "
    "_backend_update_step _clip_gradients"
)


@functools.cache
def check(what: str) -> None:
    # Earlier ones clip and decay before the point at which a step is narrowed to a share.
    if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 5):
        raise ValueError(f"roundel: {what} needs Keras 3.5 or later")
    for each in _STEPS.split():
        require(keras.optimizers.Optimizer, each, f"Keras {keras.__version__}")


def saving_functions() -> list[tuple[Any, str]]:
    """Whatever writes Keras' own files goes through these, which open the file first."""
    module = sys.modules["keras.src.saving.saving_lib"]
    legacy = sys.modules["keras.src.legacy.saving.legacy_h5_format"]
    return [(module, "save_model"), (module, "save_weights_only"), (legacy, "save_model_to_hdf5")]


def counting_functions() -> list[tuple[Any, str]]:
    """count_params() and summary() go through these, which take a list of variables."""
    module = sys.modules["keras.src.utils.summary_utils"]
    return [(module, "count_params"), (module, "weight_memory_size")]


def before_state_dict(check: Callable[[Any], None]) -> None:
    """On PyTorch a layer is a module, which lists the weights of the layers in it as its own."""
    save = getattr(keras.layers.Layer, "_save_to_state_dict", None)
    if save is None:
        return

    def checked(layer: Any, *arguments: Any, **options: Any) -> Any:
        check(layer)
        return save(layer, *arguments, **options)

    keras.layers.Layer._save_to_state_dict = checked


def _no_children(owner: Sharded, *_: object, **__: object) -> dict[str, Any]:
    owner.require_whole()
    return {}


def keep_from_checkpoints(variable: Any, owner: Sharded) -> None:
    """TensorFlow's own may be given a variable without its layer or its optimizer."""
    vars(variable)["_trackable_children"] = functools.partial(_no_children, owner)


def storage_of(variable: Any) -> Any:
    """The framework's own variable. It is None while Keras only works out shapes."""
    return variable._value


def set_storage(variable: Any, storage: Any) -> None:
    vars(variable)["_value"] = storage


def set_shape(variable: Any, shape: Sequence[int | None]) -> None:
    vars(variable).update(_shape=tuple(shape), _ndim=len(shape))


@contextlib.contextmanager
def holding(variable: Any, storage: Any) -> Iterator[Any]:
    """Meanwhile the variable reads and writes that instead of its own."""
    own, shape = storage_of(variable), variable.shape
    set_storage(variable, storage)
    set_shape(variable, storage.shape)
    try:
        yield storage
    finally:
        set_storage(variable, own)
        set_shape(variable, shape)


def key_of(storage: Any) -> dict[str, Any]:
    """The attributes by which an optimizer on TensorFlow knows a variable."""
    return {"_unique_id": storage._unique_id}


def is_overwritten_by_gradient(variable: Any) -> bool:
    return bool(getattr(variable, "overwrite_with_gradient", False))
