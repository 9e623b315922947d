"""The settings for reducing a step's gradients, which are the same in every framework."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import InitVar, dataclass, field
from typing import Any, TypeVar

from .._ops.operations import Average, reduction_code
from .._runtime.process_sets import ProcessSet
from .groups import choose_groups

T = TypeVar("T")


def split(items: Sequence[T], parts: int) -> list[Sequence[T]]:
    size = len(items)
    return [items[size * i // parts : size * (i + 1) // parts] for i in range(parts)]


def check_reduction(op: int, gradient_predivide_factor: float) -> None:
    reduction_code(op)
    if gradient_predivide_factor != 1 and op != Average:
        raise ValueError("roundel: gradient_predivide_factor is only for op=Average")


def check_passes(passes: int) -> int:
    if not isinstance(passes, int) or passes < 1:
        raise ValueError(f"roundel: backward_passes_per_step is {passes!r}, not 1 or more")
    return passes


def name_of(variable: Any) -> str | None:
    """Keras 3 keeps the full name in `path`. An eager tensor has none."""
    name = getattr(variable, "path", None) or getattr(variable, "name", None)
    return name.removesuffix(":0") if name else None


def identity_of(variable: Any) -> int:
    """The same for a Keras 3 variable and for the framework's own inside it."""
    return id(variable._value if hasattr(variable, "path") else variable)


def name_for(place: int, variable: Any, generic: bool = False) -> str:
    """Keras' numbering of layers, and the start of a path, depend on what else a rank has built and
    on whether it loaded the model. So they are left out, and the place tells variables apart."""
    path = ((not generic and name_of(variable)) or "gradient").split("/")[-2:]
    return "/".join(re.sub(r"_\d+$", "", part) for part in path) + f"[{place}]"


@dataclass
class Settings:
    """The fields are the arguments of Horovod's that have the same names."""

    device_dense: str
    device_sparse: str
    compression: Any
    sparse_as_dense: bool
    op: int
    gradient_predivide_factor: float
    num_groups: InitVar[int]
    groups: Any
    process_set: ProcessSet
    scale_local_gradients: bool = True

    # By their identities. Holding the variables keeps those from being used again.
    local_variables: dict[int, Any] = field(default_factory=dict, init=False)
    local_layers: list[Any] = field(default_factory=list, init=False)

    def __post_init__(self, num_groups: int) -> None:
        check_reduction(self.op, self.gradient_predivide_factor)
        self.groups = choose_groups(num_groups, self.groups, 5)

    def keep_local(self, var: Any) -> None:
        """Leaves this variable's gradient out of the reduction."""
        self.local_variables[identity_of(var)] = var

    def keep_layers_local(self, layers: Any) -> None:
        layers = (
            list(layers) if isinstance(layers, Iterable) else [] if layers is None else [layers]
        )
        for layer in layers:
            if not hasattr(layer, "trainable_weights"):
                raise ValueError(f"roundel: local_layers has {layer!r}, which is not a layer")
        self.local_layers += layers

    def locals(self) -> dict[int, Any]:
        """A layer may get its weights only after it was named."""
        weights = [each for layer in self.local_layers for each in layer.trainable_weights]
        return {**self.local_variables, **{identity_of(each): each for each in weights}}
