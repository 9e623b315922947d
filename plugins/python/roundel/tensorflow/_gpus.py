"""Gives each rank its own GPU, unless the program has chosen."""

from __future__ import annotations

import tensorflow as tf

from .._runtime.devices import own_gpu
from .._runtime.place import place
from ._compat import before_devices_start


def _pin() -> None:
    gpus = tf.config.list_physical_devices("GPU")
    number = own_gpu(len(gpus))
    is_configured = any(map(tf.config.get_logical_device_configuration, gpus))
    if number is None or is_configured or tf.config.get_visible_devices("GPU") != gpus:
        return
    tf.config.set_visible_devices(gpus[number], "GPU")
    # NCCL's buffers do not come from TensorFlow, which would otherwise take all the memory.
    tf.config.experimental.set_memory_growth(gpus[number], True)


def pin_when_devices_start() -> None:
    """By the time that a model can be distributed, TensorFlow has fixed its devices. Looking at
    them at import would start CUDA before the program has set CUDA_VISIBLE_DEVICES."""
    before_devices_start(_pin)


def require_own_gpu() -> None:
    if place().local_size > 1 and len(tf.config.list_logical_devices("GPU")) > 1:
        raise ValueError(
            "roundel: TensorFlow has started with several GPUs, so all ranks of this host would "
            "use the first. Import Roundel and call hvd.init() before anything makes a tensor, or "
            "choose one with tf.config.set_visible_devices()"
        )
