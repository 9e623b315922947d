"""Runs a function as the ranks of one job, in tasks of Spark."""

from . import _exports

try:
    from ._clusters.spark_driver import run
    from ._clusters.spark_elastic import run_elastic
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"roundel: roundel.spark needs PySpark (pip install pyspark): {error}", name=error.name
    ) from None

__all__ = ["run", "run_elastic"]
_exports.set_public_module(__name__)
