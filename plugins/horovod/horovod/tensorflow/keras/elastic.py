"""Another name for roundel.tensorflow.keras.elastic."""

from roundel.tensorflow.keras.elastic import *  # noqa: F403
from roundel.tensorflow.keras.elastic import __all__ as __all__
