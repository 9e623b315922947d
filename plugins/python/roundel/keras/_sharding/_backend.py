"""What depends on the framework that Keras runs on."""

from typing import TYPE_CHECKING

from .._backend import NAME

if TYPE_CHECKING or NAME == "tensorflow":
    from ._on_tensorflow import *  # noqa: F403
elif NAME == "torch":
    from ._on_torch import *  # noqa: F403
else:
    from ._on_jax import *  # noqa: F403
