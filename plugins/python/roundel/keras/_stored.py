"""Keeps the arguments of DistributedOptimizer() in a saved model, after the optimizer's name.

Nothing else of an optimizer's is in every format and still lets Keras load it without Roundel:

    adam__roundel1__op-1__backward_passes_per_step-4

The number after "roundel" is the format's version. Arguments that have their defaults are left out.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from .._runtime.process_sets import find_added
from . import _compat as compat
from ._backend import Compression, identity_of
from ._distribution import Distribution

VERSION = 1
ENDING = re.compile(r"__roundel(\d+)((?:__[a-z_]+-[\w.-]+?)*)$")
COMPRESSIONS = {each: getattr(Compression, each) for each in ("none", "fp16", "bf16", "int8")}
DEFAULTS = {
    "op": 0,
    "backward_passes_per_step": 1,
    "average_aggregated_gradients": 0,
    "sparse_as_dense": 0,
    "scale_local_gradients": 1,
    "groups": 0,
    "gradient_predivide_factor": "1.0",
    "compression": "none",
    "process_set": "",
    "local": "",
}


def _spell(numbers: Sequence[int]) -> str:
    return ".".join(map(str, numbers))


def _numbers(text: str) -> list[int]:
    return [int(each) for each in text.split(".")]


def _places_of(variables: Sequence[Any], optimizer: Any) -> str:
    """It is empty if the optimizer does not know them by position."""
    if not compat.is_built(optimizer) or compat.is_legacy(optimizer):
        return ""
    wanted, known = set(map(identity_of, variables)), compat.built_for(optimizer, variables)
    return _spell([place for place, each in enumerate(known) if identity_of(each) in wanted])


def _variables_at(text: str, model: Any) -> list[Any]:
    compat.build(model.optimizer, model.trainable_variables)
    known = compat.built_for(model.optimizer, model.trainable_variables)
    # From an HDF5 file, Keras 3 builds the optimizer for no variables at all.
    known = known or model.trainable_variables
    return [known[place] for place in _numbers(text)]


def with_settings(name: str, distribution: Distribution, optimizer: Any) -> str:
    reducer, members = distribution.reducer, distribution.reducer.process_set
    local = _places_of(list(reducer.locals().values()), optimizer)
    groups = reducer.groups or 0
    if isinstance(groups, list):
        groups = "_".join(["of", *filter(None, (_places_of(each, optimizer) for each in groups))])
    values = {
        "op": int(reducer.op),
        "backward_passes_per_step": distribution.passes,
        "average_aggregated_gradients": int(distribution.averages_passes),
        "sparse_as_dense": int(reducer.sparse_as_dense),
        "scale_local_gradients": int(reducer.scale_local_gradients),
        "groups": groups,
        "gradient_predivide_factor": repr(float(reducer.gradient_predivide_factor)).replace(
            "+", ""
        ),
        "compression": next(
            (k for k, v in COMPRESSIONS.items() if v is reducer.compression), "own"
        ),
        "process_set": "" if members.process_set_id == 0 else _spell(members.ranks or []),
        "local": (local or "unknown") if reducer.locals() else "",
    }
    given = "".join(f"__{key}-{value}" for key, value in values.items() if value != DEFAULTS[key])
    return f"{ENDING.sub('', name)}__roundel{VERSION}{given}"


def _ending_of(optimizer: Any) -> re.Match[str] | None:
    return ENDING.search(compat.name_of_optimizer(optimizer))


def was_distributed(optimizer: Any) -> bool:
    return _ending_of(optimizer) is not None


def stored_arguments(model: Any, compression: Any) -> tuple[dict[str, Any], list[Any]]:
    """The keywords for DistributedOptimizer(), and the variables that are local."""
    ending = _ending_of(model.optimizer)
    if ending is not None and int(ending[1]) > VERSION:
        raise ValueError(
            f"roundel: a later release has saved this model's optimizer, in format {ending[1]}"
        )
    stored = dict(each.split("-", 1) for each in ending[2].split("__")[1:]) if ending else {}
    instead = "load the model with Keras, and call DistributedOptimizer() on its optimizer"

    arguments: dict[str, Any] = {"compression": compression}
    local: list[Any] = []
    for key, text in stored.items():
        if key == "compression":
            if compression is Compression.none and text not in COMPRESSIONS:
                raise ValueError("roundel: the model has a compression of its own; pass it again")
            arguments[key] = COMPRESSIONS[text] if compression is Compression.none else compression
        elif key == "process_set":
            arguments[key] = find_added(_numbers(text))
            if arguments[key] is None:
                raise ValueError(
                    f"roundel: the model was trained among ranks {_numbers(text)}; add that "
                    f"process set first, or {instead}"
                )
        elif key == "local":
            if text == "unknown":
                raise ValueError(f"roundel: the file cannot say which weights are local; {instead}")
            local = _variables_at(text, model)
        elif key == "groups" and text.startswith("of"):
            arguments[key] = [_variables_at(each, model) for each in text.split("_")[1:]]
        else:
            arguments[key] = float(text) if key == "gradient_predivide_factor" else int(text)
    return arguments, local
