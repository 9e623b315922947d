"""Runs functions on the ranks of one job, which are actors of Ray."""

from . import _exports

try:
    from ._clusters.ray_driver import RayExecutor, Settings
    from ._clusters.ray_elastic_executor import ElasticRayExecutor, ElasticSettings
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"roundel: roundel.ray needs Ray (pip install ray): {error}", name=error.name
    ) from None

__all__ = ["ElasticRayExecutor", "ElasticSettings", "RayExecutor", "Settings"]
_exports.set_public_module(__name__)
