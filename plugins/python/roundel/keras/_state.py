"""A model's training state: finding it, sharing it, and comparing it between ranks."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from .._elastic.state import Restore, require_same_shapes
from .._ops.objects import broadcast_object
from .._runtime.place import rank
from .._runtime.process_sets import ProcessSet, global_process_set
from .._runtime.sharded import Sharded, sharded_of
from .._training.agreement import DIGEST_MASK, bounds
from .._training.drift import compare_variables
from .._training.layers import derives_state
from .._training.settings import declared_local
from . import _compat as compat
from ._backend import assign_from, identity_of, name_of, replicas, to_numpy
from ._distribution import Distribution, distribution_of, shared_state_of
from ._sharding._shares import shares_of
from ._sharding._variables import agree

ADVICE = (
    "The optimizer has to be a DistributedOptimizer, also after a model was loaded, and every rank "
    "has to make the same changes to it and to the weights. Register those that a rank keeps for "
    "itself as local"
)


def _optimizers_in(value: Any) -> Iterator[Any]:
    if isinstance(value, (Mapping, list, tuple)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _optimizers_in(each)
    elif compat.is_optimizer(value):
        yield value


def all_optimizers(model: Any, with_frozen: bool = True) -> list[Any]:
    """A model with a training step of its own may keep several, anywhere in it."""
    layers = [each for each in compat.layers_of(model) if with_frozen or each.trainable]
    attributes = [value for layer in layers for value in vars(layer).values()]
    found = list(dict.fromkeys(_optimizers_in([getattr(model, "optimizer", None), attributes])))
    wrapped = [inner for each in found if (inner := compat.inner_of(each)) is not each]
    return [each for each in found if each not in wrapped]


def distributed_optimizers(model: Any) -> dict[Any, Distribution]:
    return {each: found for each in all_optimizers(model) if (found := distribution_of(each))}


def trains_distributed(model: Any) -> bool:
    """A frozen part may still have the optimizer that it was once trained with."""
    return any(map(distribution_of, all_optimizers(model, with_frozen=False)))


def process_set_of(model: Any) -> ProcessSet:
    for distribution in distributed_optimizers(model).values():
        return distribution.reducer.process_set
    return global_process_set


def optimizers_of(model: Any) -> list[Any]:
    return list(distributed_optimizers(model)) or all_optimizers(model)


def _is_shared(model: Any, weights: list[Any]) -> list[bool]:
    for each in distributed_optimizers(model).values():
        each.reducer.locals()
    return [identity_of(each) not in declared_local for each in weights]


def sharded_parts_of(model: Any) -> list[Sharded]:
    found = [*map(sharded_of, compat.weights_of(model)), *map(shares_of, all_optimizers(model))]
    return [each for each in found if each is not None]


def shared_weights_of(model: Any) -> list[Any]:
    """Those that must be the same on all ranks. A layer that trains may keep its own statistics."""
    frozen = [each for each in compat.layers_of(model) if not each.trainable]
    layers = [each for each in frozen if not any(its.trainable for its in compat.layers_of(each))]
    found = [*model.trainable_weights, *(w for each in layers for w in compat.weights_of(each))]
    weights = list({identity_of(each): each for each in found}.values())
    return [each for each, is_shared in zip(weights, _is_shared(model, weights)) if is_shared]


def compare_replicas(model: Any, when: str) -> list[int]:
    """Raises MismatchError on all members if the weights differ, and gives their checksums."""
    weights, members = shared_weights_of(model), process_set_of(model)
    checksums = [replicas.checksum(each) for each in weights]
    if not bounds([hash(tuple(checksums)) & DIGEST_MASK], "weights", members)[0].differ:
        return checksums
    named = [(name_of(each) or "a weight", each) for each in weights]
    compare_variables(named, replicas, members, when, ADVICE)
    return [replicas.checksum(each) for each in weights]


def _vocabulary_of(layer: Any) -> list[Any]:
    """For TF-IDF, each word is in a tuple with its weight."""
    words, weights = layer.get_vocabulary(), compat.idf_weights_of(layer)
    weights = [] if weights is None else to_numpy(weights).tolist()
    return list(zip(words, weights) if len(weights) >= len(words) else words)


def _tables_of(model: Any) -> list[tuple[Any, Any]]:
    """The layers that adapt() gives something other than weights, each with that."""
    kinds = compat.package_of(model).layers
    lookups = kinds.TextVectorization, kinds.StringLookup, kinds.IntegerLookup
    return [
        (each, _vocabulary_of(each) if isinstance(each, lookups) else each.bin_boundaries)
        for each in compat.layers_of(model)
        if isinstance(each, (*lookups, kinds.Discretization))
    ]


def vocabularies_of(model: Any) -> list[Any]:
    """With bin boundaries. A layer that has not been adapted may have None."""
    return [table if table is None else list(table) for _, table in _tables_of(model)]


def _forget_traces(model: Any) -> None:
    """They hold what the layers have derived as constants. fit() may be running, so the functions
    have to be there."""
    for name in "train", "test", "predict":
        if getattr(model, f"{name}_function", None) is not None:
            getattr(model, f"make_{name}_function")(force=True)


def set_vocabularies(model: Any, tables: list[Any]) -> None:
    for (layer, own), table in zip(_tables_of(model), tables):
        if table is None or (own is not None and list(own) == list(table)):
            continue
        if table and isinstance(table[0], tuple):
            layer.set_vocabulary(*map(list, zip(*table)))
        elif hasattr(layer, "set_vocabulary"):
            layer.set_vocabulary(table)
        else:
            layer.bin_boundaries = table
        _forget_traces(model)


def _setting_weights(model: Any, assign: Restore) -> None:
    layers = [each for each in compat.layers_of(model) if each.built and derives_state(each)]
    before = [replicas.checksum(each) for layer in layers for each in layer.weights]
    assign()
    for each in layers:
        each.finalize_state()
    if before != [replicas.checksum(each) for layer in layers for each in layer.weights]:
        _forget_traces(model)


def note_new_weights(model: Any) -> None:
    """After a load, which may also have changed the shares' shapes."""
    for each in compat.layers_of(model):
        if each.built and derives_state(each):
            each.finalize_state()
    _forget_traces(model)


def share_state(model: Any, root: int, members: ProcessSet, optimizers: Any = None) -> None:
    """Gives all members the root's weights and optimizer state, but for the local variables."""
    optimizers = optimizers_of(model) if optimizers is None else optimizers
    weights = compat.weights_of(model)
    places = {identity_of(each): place for place, each in enumerate(weights)}

    def plan_of(optimizer: Any) -> list[int] | None:
        if not compat.is_built(optimizer):
            return None
        variables = compat.built_for(optimizer, model.trainable_variables)
        return [places[identity_of(each)] for each in variables if identity_of(each) in places]

    tables = vocabularies_of(model)
    distributions = [found for each in optimizers if (found := distribution_of(each))]
    names = [each.names_of(weights) for each in distributions]
    own = _is_shared(model, weights), list(map(plan_of, optimizers)), tables, names
    are_shared, plans, tables, names = broadcast_object(own, root, "model", members)
    if len(are_shared) != len(weights):
        raise ValueError(
            f"roundel: the model has {len(are_shared)} weights on rank {root}, and {len(weights)} "
            "here; if this rank has had no batch, build the model before fit()"
        )

    variables = [each for each, is_shared in zip(weights, are_shared) if is_shared]
    declared_local.update(
        {identity_of(w): w for w, is_shared in zip(weights, are_shared) if not is_shared}
    )
    for optimizer, plan in zip(optimizers, plans):
        if plan is not None:
            trained = [weights[place] for place in plan]
            compat.build(optimizer, trained)
            variables += shared_state_of(optimizer, trained)
    for distribution, its_names in zip(distributions, names):
        distribution.note_alike(weights, its_names)
        count = distribution.accumulator and distribution.accumulator.count
        variables += [] if count is None else [count]
    _setting_weights(model, lambda: assign_from(variables, root, members))
    set_vocabularies(model, tables)
    agree([*weights, *(slot for each in optimizers for slot in compat.variables_of(each))], root)


def can_share(model: Any, members: ProcessSet) -> bool:
    """A model of one's own class is not `built` until its first batch, though its layers may be."""
    [counts] = bounds([len(compat.weights_of(model))], "weights", members)
    return counts.lowest > 0 and not counts.differ


def share_before_first_step(model: Any) -> None:
    """An optimizer shares only the variables that it trains, and on PyTorch too late."""
    distribution = distribution_of(model.optimizer) if hasattr(model, "optimizer") else None
    if distribution is None or distribution.has_started or not distribution.come_together():
        return
    members = distribution.reducer.process_set
    [ranks] = bounds([rank()], "first rank", members)
    if can_share(model, members):
        share_state(model, ranks.lowest, members)


class Training:
    """A model and its optimizers, as a part of an elastic state."""

    def __init__(self, model: Any, optimizer: Any) -> None:
        self.model = model
        self.optimizers = all_optimizers(model)
        if optimizer is not None and compat.inner_of(optimizer) not in map(
            compat.inner_of, self.optimizers
        ):
            self.optimizers.append(optimizer)
        # Slots that a failed first step made would have no saved values to go back to.
        for each in self.optimizers:
            compat.build(each, model.trainable_variables)
        slots = [each for optimizer in self.optimizers for each in compat.variables_of(optimizer)]
        self.variables = [*compat.weights_of(model), *slots]
        self.is_sharded = bool(sharded_parts_of(model) or any(map(shares_of, self.optimizers)))

    def optimizers_outside_model(self) -> dict[str, Any]:
        inside = all_optimizers(self.model)
        return {f"optimizer {i}": it for i, it in enumerate(self.optimizers) if it not in inside}

    def copy(self) -> list[Any]:
        return [to_numpy(each).copy() for each in self.variables]

    def assign(self, copied: list[Any]) -> None:
        require_same_shapes(copied, self.variables)
        pairs = zip(self.variables, copied)
        _setting_weights(self.model, lambda: [each.assign(value) for each, value in pairs])

    def capture(self) -> Restore:
        return functools.partial(self.assign, self.copy())

    def share(self) -> None:
        share_state(self.model, 0, global_process_set, self.optimizers)
