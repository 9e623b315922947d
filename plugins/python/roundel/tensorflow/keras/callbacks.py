"""Another name for roundel.keras.callbacks."""

from ...keras.callbacks import *  # noqa: F403
from ...keras.callbacks import __all__ as __all__
