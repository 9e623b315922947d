"""Another name for roundel.keras."""

from ...keras import *  # noqa: F403
from ...keras import __all__ as __all__
