"""The `horovodrun` command."""

import runpy
import sys

import roundel

from .. import __version__


def run_commandline() -> None:
    """Becomes `roundel run`, which knows all of horovodrun's flags but the one for the version."""
    if sys.argv[1:2] in (["-v"], ["--version"]):
        print(f"{__version__} (roundel {roundel.__version__})")
        return
    sys.argv.insert(1, "run")
    runpy.run_module("roundel", run_name="__main__")


if __name__ == "__main__":
    run_commandline()
