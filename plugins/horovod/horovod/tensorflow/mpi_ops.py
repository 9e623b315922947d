"""The collectives and the job's functions, with the rest of roundel.tensorflow."""

from roundel.tensorflow import *  # noqa: F403
from roundel.tensorflow import __all__ as __all__
