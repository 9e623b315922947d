"""get_weights() and set_weights() of a layer that has a table in it."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

from ..._runtime.sharded import sharded_of
from ..._sharding.table import Table
from ._variables import assign_whole, fill, table_of, whole_shape


class Shard:
    """Among get_weights(), it stands for a table that this rank has a share of. It can be copied
    and given to set_weights(), but not stored. It never changes."""

    def __init__(self, table: Table, values: Any) -> None:
        self._table, self._values, self._origin = table, values, table.origin
        self._place = table.member, table.members
        self.shape, self.dtype = table.shape, values.dtype

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise ValueError(
            f"roundel: this rank has only a share of {self._table.name}, which is no array and "
            "serves only set_weights(). On every rank, call hvd.save_checkpoint() to save it, or "
            "the layer's to_embedding() to get the whole"
        )

    __array__ = __reduce_ex__ = __getitem__ = _refuse

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"roundel: a share of {self._table.name} is no array, and has no {name!r}; the "
            "layer's to_embedding() gives the whole"
        )

    def copy(self, memo: object = None) -> Shard:
        return self

    __copy__ = __deepcopy__ = copy

    def __repr__(self) -> str:
        return f"<this rank's share of {self._table.name}>"

    def require_fits(self, table: Table | None) -> None:
        if table is None:
            self._refuse()
        table.require_current()
        if self._place != (table.member, table.members):
            raise ValueError(
                f"roundel: that share of {self._table.name} is from when the job had other ranks"
            )

    def restore(self, variable: Any, table: Table) -> None:
        fill(variable, self._values)
        table.origin = self._origin


def get_weights(layer: Any, own: list[Any]) -> list[Any]:
    """`own` is what Keras gives."""
    tables = map(table_of, layer.weights)
    return [Shard(t, each) if t and t.members > 1 else each for t, each in zip(tables, own)]


def needs_shares(layer: Any, values: Any) -> bool:
    """Keras itself complains of a list of another length."""
    has_shares = any(map(table_of, layer.weights)) or any(isinstance(v, Shard) for v in values)
    return has_shares and len(values) == len(layer.weights)


def set_weights(layer: Any, values: Any) -> None:
    """A table takes the whole, or what get_weights() gave."""
    pairs = list(zip(layer.weights, values))
    for variable, value in pairs:
        if tuple(value.shape) != whole_shape(variable):
            raise ValueError(
                f"roundel: {variable.path} has shape {whole_shape(variable)}, and set_weights() "
                f"was given {tuple(value.shape)}"
            )
        if isinstance(value, Shard):
            value.require_fits(table_of(variable))
    for variable, value in pairs:
        if (table := table_of(variable)) is None:
            variable.assign(value)
        elif isinstance(value, Shard):
            value.restore(variable, table)
        else:
            table.lay_out()
            table.origin = assign_whole(variable, value)


def counting_wholes(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """For Keras' functions that add up the sizes of variables."""

    def wrapper(weights: Any) -> Any:
        wholes = {
            id(each): SimpleNamespace(shape=whole_shape(each), dtype=each.dtype)
            for each in weights
            if sharded_of(each)
        }
        return function([wholes.get(id(each), each) for each in weights])

    return wrapper
