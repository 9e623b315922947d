"""What there is to time."""

from __future__ import annotations

from typing import NamedTuple

# rank.h has the same numbers, as far as it goes.
ALLREDUCE, BROADCAST, ALLGATHER, REDUCE_SCATTER, ALLTOALL, COMPUTE, TRAIN, TRAIN_CONVNET = range(8)
# A step of the autoencoder, whose variants are those of its drift check.
CHECKED_STEP, CHECKED_STEP_IN_XLA = 8, 9
# A fit() of the autoencoder, or of a model whose step is mostly overhead. The variants are ways
# to distribute it, and the one count is a rank's batch.
FIT, FIT_TINY = 10, 11
BY_HAND, IN_ONE_LINE = range(2)
# One of these is added to the variant.
QUIETLY, WITH_PROGRESS_BAR, WITH_CALLBACK, ON_A_DATASET, IN_EXECUTIONS = range(0, 10, 2)
# Steps on torch.distributed. Its other work is a call, whose variant is its place here.
DDP_STEP, FSDP_STEP = 12, 13
BACKEND_CALLS = (
    *("all_reduce", "all_reduce, in 100 parts", "broadcast", "reduce", "all_gather"),
    *("all_gather_into_tensor", "gather", "scatter", "reduce_scatter", "reduce_scatter_tensor"),
    *("all_to_all", "all_to_all_single", "send and recv", "send and recv from any"),
    *("barrier", "monitored_barrier"),
)
# Keras' training steps of the autoencoder, outside fit(). Variant 1 shards the optimizer's state.
KERAS_STEPS = 14
WITH_CHECK, CHECK_ALONE, WITHOUT_CHECK = range(3)
# For sums from PyTorch, after one by one and grouped.
IN_ARENA = 2
FLOAT32, FLOAT16, BFLOAT16 = range(3)

KIB, MIB = 1 << 10, 1 << 20


class Work(NamedTuple):
    collective: int = ALLREDUCE
    dtype: int = FLOAT32
    # The elements of each tensor. For training, the one count is a rank's batch.
    counts: tuple[int, ...] = ()

    def as_one_buffer(self) -> Work:
        return self._replace(counts=(sum(self.counts),))


def of_size(size: int, collective: int = ALLREDUCE, dtype: int = FLOAT32) -> Work:
    return Work(collective, dtype, (size // (4 if dtype == FLOAT32 else 2),))


def in_words(size: int) -> str:
    unit, name = (MIB, "MiB") if size >= MIB else (KIB, "KiB") if size >= KIB else (1, "B")
    return f"{size // unit} {name}"


def _dense(inputs: int, outputs: int) -> list[int]:
    return [inputs * outputs, outputs]


def _normed(inputs: int, outputs: int) -> list[int]:
    return [inputs * outputs, outputs, outputs]


def _resnet50() -> list[int]:
    counts, channels = _normed(3 * 7 * 7, 64), 64
    for blocks, width in (3, 64), (4, 128), (6, 256), (3, 512):
        for block in range(blocks):
            counts += _normed(channels, width) + _normed(9 * width, width)
            counts += _normed(width, 4 * width) + _normed(channels, 4 * width) * (block == 0)
            channels = 4 * width
    return counts + _dense(channels, 1000)


def _bert(width: int = 768) -> list[int]:
    norm = [width, width]
    layer = 4 * _dense(width, width) + norm
    layer += _dense(width, 4 * width) + _dense(4 * width, width) + norm
    return [30522 * width, 512 * width, 2 * width, *norm, *12 * layer, *_dense(width, width)]


_COUNTS = {
    "resnet50": _resnet50(),
    "bert": _bert(),
    "autoencoder": 21 * _dense(500, 500),
    "small": 1000 * [256],
}
# In the order of a backward pass.
MODELS = {name: Work(counts=tuple(reversed(counts))) for name, counts in _COUNTS.items()}
