"""The settings for reducing a step's gradients, which are the same in every framework."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable
from dataclasses import InitVar, dataclass, field
from typing import Any

from .._ops.operations import Average, Sum, reduction_code
from .._runtime.process_sets import ProcessSet, global_process_set
from .feedback import feedback_for
from .groups import choose_groups

# Every variable that the program has said each rank keeps for itself, by its identity.
declared_local: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
# The attribute of an optimizer's variable that is neither saved nor shared between ranks.
UNSAVED = "_roundel_is_unsaved"


def check_reduction(op: int, gradient_predivide_factor: float) -> None:
    reduction_code(op)
    if gradient_predivide_factor != 1 and op != Average:
        raise ValueError("roundel: gradient_predivide_factor is only for op=Average")


def check_passes(passes: int) -> int:
    if not isinstance(passes, int) or passes < 1:
        raise ValueError(f"roundel: backward_passes_per_step is {passes!r}, not 1 or more")
    return passes


def without_number(name: str) -> str:
    """Keras numbers its layers by what else the process has built."""
    return re.sub(r"_\d+$", "", name)


def name_for(place: int, path: str | None) -> str:
    """The start of a path depends on whether the rank has loaded the model. So that is left out
    with Keras' numbers, and the place tells variables apart."""
    return "/".join(map(without_number, (path or "gradient").split("/")[-2:])) + f"[{place}]"


@dataclass(eq=False)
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
    # What all members call a variable, by its identity.
    agreed_names: dict[int, str | None] = field(default_factory=dict, init=False)
    error_feedback: int = field(init=False)

    def __post_init__(self, num_groups: int) -> None:
        check_reduction(self.op, self.gradient_predivide_factor)
        self.groups = choose_groups(num_groups, self.groups, 5)
        self.error_feedback = feedback_for(self, self.compression, self.op)

    @classmethod
    def plain(cls, compression: Any) -> Any:
        """The average over all ranks, with no option. `compression` is the framework's none."""
        return cls("", "", compression, False, Average, 1.0, 0, None, global_process_set)

    @property
    def may_skip_zero_rows(self) -> bool:
        """For an embedding's gradient that the framework, and not the program, has made dense."""
        return self.op in (Average, Sum) and not self.sparse_as_dense

    @staticmethod
    def identity_of(variable: Any) -> int:
        """A framework may have several objects for one variable."""
        return id(variable)

    def keep_local(self, var: Any) -> None:
        """Leaves this variable's gradient out of the reduction, and its value to each rank."""
        self.local_variables[self.identity_of(var)] = declared_local[self.identity_of(var)] = var

    def keep_layers_local(self, layers: Any) -> None:
        if not isinstance(layers, Iterable):
            layers = [] if layers is None else [layers]
        for layer in layers:
            if not hasattr(layer, "trainable_weights"):
                raise ValueError(f"roundel: local_layers has {layer!r}, which is not a layer")
            self.local_layers.append(layer)

    def locals(self) -> dict[int, Any]:
        """A layer may get its weights only after it was named."""
        for layer in self.local_layers:
            for each in layer.weights:
                self.keep_local(each)
        return self.local_variables
