"""Another name for roundel.keras.callbacks."""

from roundel.keras.callbacks import *  # noqa: F403
from roundel.keras.callbacks import __all__ as __all__
