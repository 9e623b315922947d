"""Gradient tapes whose gradients are reduced over the ranks."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from .._ops.operations import Average
from .._runtime.process_sets import ProcessSet, global_process_set
from ._compression import Compression
from ._drift import Checks
from ._names import identity_of
from ._reducer import Reducer

# A tape lasts for one step, and a check for as long as its variables.
_checks = Checks()


class _Tape(tf.GradientTape):  # type: ignore[misc]
    """Shares all its state with the tape that it wraps, before, during or after the recording."""

    __slots__ = ("_reducer",)

    def __init__(self, tape: Any, reducer: Reducer) -> None:
        if not isinstance(tape, tf.GradientTape):
            raise ValueError(f"roundel: gradtape is {tape!r}, not a tf.GradientTape")
        object.__setattr__(self, "__dict__", tape.__dict__)
        self._reducer = reducer

    def register_local_source(self, source: Any) -> None:
        """Leaves this source's gradient out of the reduction, and its value to each rank."""
        self._reducer.keep_local(source)

    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
        **options: Any,
    ) -> Any:
        """Gives the reduced gradients. Every member calls it, with its sources in the same order.

        With `use_generic_names`, the sources' names need not agree between ranks.
        """
        flat = tf.nest.flatten(sources)
        own = super().gradient(target, flat, output_gradients, **options)
        return tf.nest.pack_sequence_as(
            sources, self._reducer(own, flat, _checks, generic_names=use_generic_names)
        )

    def get_local_and_global_gradients(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
    ) -> tuple[list[tuple[Any, Any]], list[tuple[Any, Any]]]:
        """Returns the (source, gradient) pairs of the local sources, and those of the rest."""
        pairs = list(
            zip(sources, self.gradient(target, sources, output_gradients, use_generic_names))
        )
        local = self._reducer.locals()
        return (
            [pair for pair in pairs if identity_of(pair[0]) in local],
            [pair for pair in pairs if identity_of(pair[0]) not in local],
        )


def DistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Wraps a tape, so that gradient() is a collective which gives the members' average.

    The two share one recording. The result also has register_local_source() and
    get_local_and_global_gradients().
    """
    reducer = Reducer(
        device_dense,
        device_sparse,
        compression,
        sparse_as_dense,
        op,
        gradient_predivide_factor,
        num_groups,
        groups,
        process_set,
        scale_local_gradients,
    )
    return _Tape(gradtape, reducer)


def PartialDistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """As DistributedGradientTape(), but each rank keeps its own weights for `local_layers`."""
    reducer = Reducer(
        device_dense,
        device_sparse,
        compression,
        sparse_as_dense,
        op,
        gradient_predivide_factor,
        num_groups,
        groups,
        process_set,
        scale_local_gradients,
    )
    reducer.keep_layers_local(local_layers)
    return _Tape(gradtape, reducer)
