"""distribute(), and how the patches find a model that it has been given."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

from .._init import init
from .._runtime.place import place
from . import _compat as compat
from ._backend import has_our_strategy

if TYPE_CHECKING:
    from ._job import DistributedModel

M = TypeVar("M")


def distribute(model: M) -> M:
    """Makes fit(), evaluate() and predict() of this Keras 3 model one job, and returns the model.

    Every rank makes the same calls with the same data, and gets what one process would have got.
    `batch_size` is the global batch. It calls init(), and in a job of one does nothing else.
    """
    package = compat.package_of(model)
    if package is None or not isinstance(model, package.Model):
        raise TypeError(f"roundel: distribute() takes a Keras model, not a {type(model).__name__}")
    init()
    if (place().size == 1 and place().epoch == 0) or "_roundel" in vars(model):
        return model
    if not compat.is_version_3(package):
        raise ValueError(
            "roundel: distribute(), and fit() under Roundel's Strategy, need Keras 3; with Keras "
            "2, use DistributedOptimizer() or a training loop of your own"
        )
    # It needs names that Keras 2 lacks.
    from ._job import DistributedModel

    # This goes past Keras' own __setattr__(), which would track and save it.
    vars(model)["_roundel"] = DistributedModel(model)
    return model


def job_of(model: Any) -> DistributedModel | None:
    """A model that was made under Roundel's Strategy needs no call of distribute()."""
    if "_roundel" not in vars(model) and has_our_strategy(model):
        distribute(model)
    job: DistributedModel | None = vars(model).get("_roundel")
    return job
