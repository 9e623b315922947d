"""Roundel under Horovod's name, for libraries that say `import horovod`."""

from . import _installation

_installation.check()

from .runner import run  # noqa: E402

# The release whose API this is, which is what libraries compare. Roundel has its own.
__version__ = "0.28.1"
__all__ = ["run"]
