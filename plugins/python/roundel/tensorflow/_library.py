"""Loads the custom ops."""

import ctypes
import os

import tensorflow as tf

from .. import _core

_path = os.path.join(os.path.dirname(_core.__file__), "_tensorflow_ops.so")

ops = tf.load_op_library(_path)

_loaded = ctypes.CDLL(_path)
_failure = ctypes.string_at(
    ctypes.addressof(ctypes.c_char.in_dll(_loaded, "roundel_tensorflow_failure"))
)
if _failure:
    raise ImportError(_failure.decode(errors="replace"))

has_xla_target = ctypes.c_bool.in_dll(_loaded, "roundel_tensorflow_has_xla").value
