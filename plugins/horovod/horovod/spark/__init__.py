"""Another name for roundel.spark."""

from roundel.spark import *  # noqa: F403
from roundel.spark import __all__ as __all__
