"""Another name for roundel.ray."""

from roundel.ray import *  # noqa: F403
from roundel.ray import __all__ as __all__
