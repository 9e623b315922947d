"""Loads the custom ops, and keeps AutoGraph out of this package."""

import ctypes
import os

import tensorflow as tf

from .. import _core
from ._compat import keep_autograph_out_of

_path = os.path.join(os.path.dirname(_core.__file__), "_tensorflow_ops.so")

ops = tf.load_op_library(_path)

_loaded = ctypes.CDLL(_path)
_failure = ctypes.string_at(
    ctypes.addressof(ctypes.c_char.in_dll(_loaded, "roundel_tensorflow_failure"))
)
if _failure:
    raise ImportError(_failure.decode(errors="replace"))

has_xla_target = ctypes.c_bool.in_dll(_loaded, "roundel_tensorflow_has_xla").value
has_xla_target_on_gpu = ctypes.c_bool.in_dll(_loaded, "roundel_tensorflow_has_xla_on_gpu").value

# Nothing here branches on a tensor, and converting it all would add seconds to the first step.
keep_autograph_out_of("roundel")
