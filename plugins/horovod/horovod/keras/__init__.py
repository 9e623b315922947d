"""Another name for roundel.keras."""

from roundel.keras import *  # noqa: F403
from roundel.keras import __all__ as __all__
