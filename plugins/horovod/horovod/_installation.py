"""Checks what pip cannot: that the real Horovod is not installed, and that Roundel is."""

import importlib.metadata
import importlib.util


def check() -> None:
    _refuse_real_horovod()
    _require_roundel()


def _refuse_real_horovod() -> None:
    for real in importlib.metadata.distributions(name="horovod"):
        # Libraries take an ImportError to mean that there is no Horovod, and hide its message.
        raise RuntimeError(
            f"roundel: roundel-horovod is installed beside Horovod {real.version} (in "
            f"{real.locate_file('')}), and both own the package `horovod`; run "
            "`pip uninstall horovod roundel-horovod`, and then install only one of them"
        )


def _require_roundel() -> None:
    is_found = importlib.util.find_spec("roundel") is not None
    if not (is_found and hasattr(importlib.import_module("roundel"), "run")):
        raise ImportError(
            "roundel: roundel-horovod needs a Roundel that has roundel.run; install it from its "
            "sources, with `pip install .` at their top",
            name="roundel",
        )
