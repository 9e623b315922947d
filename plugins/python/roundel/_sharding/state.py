"""What a sharded optimizer needs in any framework."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from .._core import MismatchError
from .._ops.operations import Average, Sum
from .._runtime.process_sets import ProcessSet, global_process_set
from .._runtime.sharded import Sharded
from .._training.agreement import disagreements, gather, spell_ranks
from .table import Table

# The state of a smaller weight saves less than a second collective costs.
FEWEST_ELEMENTS = 256


def is_worth_sharding(shape: Sequence[int]) -> bool:
    return math.prod(shape) >= FEWEST_ELEMENTS


def digest_of(octets: Any) -> int:
    """For an origin, where 0 stands for none."""
    return 1 + zlib.crc32(octets)


def check_reduction(op: int, members: ProcessSet, what: str) -> None:
    if op not in (Average, Sum) or members is not global_process_set:
        raise ValueError(f"roundel: {what} needs op=Average or op=Sum, and no process_set")


def check_compression(compression: Any, kinds: Any) -> None:
    """A compressor's output need not have a part for each share."""
    if compression not in (kinds.none, kinds.fp16, kinds.bf16, kinds.int8):
        raise ValueError("roundel: shard_state takes only Compression.none, fp16, bf16 or int8")


def check_elementwise(optimizer: Any, is_known: bool, what: str) -> None:
    """LAMB, Adafactor and Muon would take norms and means of a share for those of the tensor."""
    if not (is_known or getattr(optimizer, "is_elementwise", False)):
        raise ValueError(
            f"roundel: {type(optimizer).__name__} cannot be used with {what}, since it may need "
            "whole tensors. If it updates each element by itself, as Adam does, give its class "
            "`is_elementwise = True`"
        )


def agree(owners: Mapping[Sharded, Any], root: int) -> None:
    """Stands in for a broadcast, since the root has only its own share. It is a collective.

    A table comes with its Rows. If nothing has changed it yet, it takes the root's seed.
    """
    parts = list(owners)
    tables = [(each, rows) for each, rows in owners.items() if isinstance(each, Table)]
    if not parts:
        return
    own = {place: each.origin for place, each in enumerate(parts)}
    starts = [(table.seed, table.fingerprint(rows)) for table, rows in tables]
    found = gather((own, starts), "shares", global_process_set)
    for place, ranks in disagreements({rank: its for rank, (its, _) in found.items()}).items():
        raise MismatchError(
            f"roundel: {parts[min(place, len(parts) - 1)].name} was not loaded alike on rank 0 "
            f"and on {spell_ranks(ranks)}. No rank has the whole to broadcast, so load it on all"
        )
    for (table, rows), *starts in zip(tables, *(its for _, its in found.values())):
        seeds, fingerprints = zip(*starts)
        if len(seeds) > 1 and None not in fingerprints and len(set(fingerprints)) == 1:
            raise ValueError(
                "roundel: all ranks have written the same values into their shares of "
                f"{table.name}, so every {len(seeds)} ids would start as one. Leave the first "
                "values to the ShardedEmbedding's arguments, or give the whole to its assign()"
            )
        if len(set(seeds)) == 1:
            continue
        are_new = gather(table.is_as_initialized(rows), "new tables", global_process_set)
        table.seed = seeds[root]
        if all(are_new.values()):
            table.initialize(rows)
