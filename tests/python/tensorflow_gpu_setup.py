"""Gives this rank one GPU, a real one or the double's. Import it before roundel.tensorflow."""

import ctypes
import os

import roundel
import tensorflow as tf
from tensorflow.python.framework.load_library import load_pluggable_device_library

PLUGIN = os.environ.get("TEST_TENSORFLOW_DEVICE")
# The double's device can also pose as another maker's.
IS_CUDA = "TEST_FOREIGN_DEVICE" not in os.environ

# enum double_counter in tests/doubles/double.h.
ALLOCATIONS, HOST_WAITS = 4, 5
NCCL_LAUNCHES = 0

double = None
if PLUGIN:
    ctypes.CDLL(PLUGIN, ctypes.RTLD_GLOBAL if IS_CUDA else ctypes.RTLD_LOCAL)
    load_pluggable_device_library(PLUGIN)
    double = ctypes.CDLL("libcuda.so.1")

roundel.init()
GPUS = tf.config.list_physical_devices("GPU")
# No rank has the ordinal by which TensorFlow knows its device, unless there are too few.
ORDINAL = (roundel.local_rank() + 1) % len(GPUS)
tf.config.set_visible_devices(GPUS[ORDINAL], "GPU")
tf.config.experimental.set_memory_growth(GPUS[ORDINAL], True)


def on_gpu(value):
    with tf.device("GPU:0"):
        return tf.identity(value)


def late(tensor):
    """The same float32 values, which the compute stream writes only after a while."""
    with tf.device("GPU:0"):
        if PLUGIN:
            return tf.raw_ops.DeepCopy(x=tensor)
        square = tf.fill([4096, 4096], tf.reduce_sum(tensor) * 0.0)
        for _ in range(8):
            square = square @ square
        return tensor + tf.reduce_sum(square)
