"""Another name for roundel.torch.elastic, with Horovod's submodules."""

from roundel.torch.elastic import *  # noqa: F403
from roundel.torch.elastic import __all__ as __all__

from . import sampler, state  # noqa: F401
