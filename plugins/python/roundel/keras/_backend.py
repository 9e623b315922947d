"""What depends on the framework that Keras runs on."""

from typing import TYPE_CHECKING

from keras import backend as _keras_backend

NAME = _keras_backend.backend()
# Keras' steps there are functions from all the variables' values to their new ones.
IS_STATELESS = NAME == "jax"

if TYPE_CHECKING or NAME == "tensorflow":
    from ._on_tensorflow import *  # noqa: F403
elif NAME == "torch":
    from ._on_torch import *  # noqa: F403
elif NAME == "jax":
    from ._on_jax import *  # noqa: F403
else:
    raise ImportError(
        f"roundel: Keras has the {NAME} backend; set KERAS_BACKEND to jax, tensorflow or torch"
    )
