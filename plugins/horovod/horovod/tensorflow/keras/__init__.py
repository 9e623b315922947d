"""Another name for roundel.tensorflow.keras."""

from roundel.tensorflow.keras import *  # noqa: F403
from roundel.tensorflow.keras import __all__ as __all__
