"""Another name for roundel.torch, with Horovod's submodules."""

import importlib as _importlib

from roundel.torch import *  # noqa: F403
from roundel.torch import __all__ as __all__

from . import compression, functions, mpi_ops, optimizer, sync_batch_norm  # noqa: F401

# `from . import` would be content with Roundel's module of this name, which has no submodules.
_importlib.import_module(".elastic", __name__)
