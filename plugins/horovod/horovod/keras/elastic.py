"""Another name for roundel.keras.elastic."""

from roundel.keras.elastic import *  # noqa: F403
from roundel.keras.elastic import __all__ as __all__
