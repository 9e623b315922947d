"""The collectives and the job's functions, with the rest of roundel.torch."""

from roundel.torch import *  # noqa: F403
from roundel.torch import __all__ as __all__
