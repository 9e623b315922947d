"""Another name for roundel.tensorflow.keras.callbacks."""

from roundel.tensorflow.keras.callbacks import *  # noqa: F403
from roundel.tensorflow.keras.callbacks import __all__ as __all__
