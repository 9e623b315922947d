"""Another name for roundel.tensorflow, with Horovod's submodules."""

from roundel.tensorflow import *  # noqa: F403
from roundel.tensorflow import __all__ as __all__

from . import compression, functions, mpi_ops, sync_batch_norm  # noqa: F401

# TensorFlow Recommenders Addons calls this private name of Horovod's.
from .util import _executing_eagerly  # noqa: F401
