"""Puts the reduction in front of an Optax transformation."""

from __future__ import annotations

from typing import Any

from .._ops.operations import ALLREDUCE, Average, Sum
from .._runtime.process_sets import ProcessSet, global_process_set
from .._training.feedback import feedback_for
from .._training.settings import check_reduction
from ._collectives import named_leaves, on_tree, reducing
from ._compat import follows_in_chain
from ._compression import Compression
from ._drift import Check


def DistributedOptimizer(
    optimizer: Any,
    *,
    op: int = Average,
    compression: Any = Compression.none,
    gradient_predivide_factor: float = 1.0,
    process_set: ProcessSet = global_process_set,
) -> Any:
    """Gives an Optax transformation that updates by the members' average gradient.

    Its state is the plain one's. Its update() is a collective, and needs the parameters, since it
    fails if those have drifted apart.
    """
    import optax

    check_reduction(op, gradient_predivide_factor)
    if op not in (Average, Sum):
        raise ValueError("roundel: an Optax transformation takes op=Average or op=Sum")
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optimizer.gradient_transformation()
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"roundel: {optimizer!r} is no Optax transformation")
    inner, check = optax.with_extra_args_support(optimizer), Check()
    feedback = feedback_for(check, compression, op)

    def update(updates: Any, state: Any, params: Any = None, **extra: Any) -> Any:
        if params is None:
            raise ValueError("roundel: give update() the parameters, so that it can compare them")
        if extra.keys() & {"value", "grad", "value_fn"}:
            raise ValueError(
                "roundel: each rank would give this transformation a loss of its own; use the "
                "plain one on a loss that ends in hvd.allreduce(), and reduce its gradient too"
            )
        if follows_in_chain():
            raise ValueError(
                "roundel: what comes before a DistributedOptimizer in optax.chain() would see "
                "only this rank's gradient; write hvd.DistributedOptimizer(optax.chain(...))"
            )
        names, leaves, _ = named_leaves(params, "params")
        check.run(list(zip(names, leaves)), {}, process_set)
        factor = gradient_predivide_factor
        how = reducing(op, 1 / factor, factor, compression, process_set, feedback)
        reduced = on_tree(ALLREDUCE, how, updates, "gradients")
        return inner.update(reduced, state, params, **extra)

    return optax.GradientTransformationExtraArgs(inner.init, update)
