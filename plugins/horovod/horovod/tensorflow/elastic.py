"""Another name for roundel.tensorflow.elastic."""

from roundel.tensorflow.elastic import *  # noqa: F403
from roundel.tensorflow.elastic import __all__ as __all__
