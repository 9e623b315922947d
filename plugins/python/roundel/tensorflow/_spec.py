"""Everything about a collective op but its tensors."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import tensorflow as tf

from .._ops.xla import bits_of


def _value(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


class Spec(NamedTuple):
    """The numbers are those of roundel.h."""

    collective: int
    names: tuple[str, ...]
    process_set: int = 0
    reduction: int = 0
    root: int = 0
    wire_dtype: int = 0
    prescale: float = 1.0
    postscale: float = 1.0
    # The places of the tensors whose zero rows are skipped.
    skips_zero_rows: tuple[int, ...] = ()
    error_feedback: int = 0

    def numbers(self) -> dict[str, int]:
        return {
            "collective": self.collective,
            "process_set": self.process_set,
            "reduction": self.reduction,
            "root": self.root,
            "wire_dtype": self.wire_dtype,
            "error_feedback": self.error_feedback,
            "prescale": bits_of(self.prescale),
            "postscale": bits_of(self.postscale),
        }

    def attributes(self) -> dict[str, Any]:
        names = "\0".join(self.names)
        return {"names": names, "skips_zero_rows": self.skips_zero_rows, **self.numbers()}

    @classmethod
    def of(cls, op: Any) -> Spec:
        found = {name: op.get_attr(name) for name in cls._fields}
        found["names"] = tuple(tf.compat.as_text(found["names"]).split("\0"))
        found["skips_zero_rows"] = tuple(found["skips_zero_rows"])
        found["prescale"], found["postscale"] = (
            _value(found["prescale"]),
            _value(found["postscale"]),
        )
        return cls(**found)
