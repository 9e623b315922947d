"""Usage: horovod_imports.py FRAMEWORK

Checks that each of Horovod's modules for that framework gives Roundel's own objects.
"""

import importlib
import sys

import horovod

# For each module: Roundel's, and names that Horovod 0.28.1 has there. Without names, it has all.
MODULES = {
    "none": {
        "horovod": ("roundel", "run"),
        "horovod.runner": ("roundel", "run"),
        "horovod.common.elastic": ("roundel.elastic", "ObjectState State"),
        "horovod.common.exceptions": ("roundel", "HorovodInternalError"),
        "horovod.common.process_sets": (
            "roundel",
            "ProcessSet add_process_set global_process_set remove_process_set",
        ),
    },
    "torch": {
        "horovod.torch": ("roundel.torch", ""),
        "horovod.torch.compression": ("roundel.torch", "Compression"),
        "horovod.torch.elastic": ("roundel.torch.elastic", ""),
        "horovod.torch.elastic.sampler": ("roundel.torch.elastic", "ElasticSampler"),
        "horovod.torch.elastic.state": ("roundel.torch.elastic", "TorchState"),
        "horovod.torch.functions": (
            "roundel.torch",
            "allgather_object broadcast_object broadcast_optimizer_state broadcast_parameters",
        ),
        "horovod.torch.mpi_ops": ("roundel.torch", "Sum allreduce_async_ init synchronize"),
        "horovod.torch.optimizer": ("roundel.torch", "DistributedOptimizer"),
        "horovod.torch.sync_batch_norm": ("roundel.torch", "SyncBatchNorm"),
    },
    "tensorflow": {
        "horovod.tensorflow": ("roundel.tensorflow", ""),
        "horovod.tensorflow.compression": ("roundel.tensorflow", "Compression"),
        "horovod.tensorflow.elastic": ("roundel.tensorflow.elastic", ""),
        "horovod.tensorflow.functions": (
            "roundel.tensorflow",
            "allgather_object broadcast_object broadcast_object_fn broadcast_variables",
        ),
        "horovod.tensorflow.mpi_ops": ("roundel.tensorflow", "Sum alltoall init size_op"),
        "horovod.tensorflow.sync_batch_norm": ("roundel.tensorflow", "SyncBatchNormalization"),
        **{
            f"horovod.{package}{part}": (f"roundel.keras{part}", "")
            for package in ("keras", "tensorflow.keras")
            for part in ("", ".callbacks", ".elastic")
        },
    },
    "clusters": {
        "horovod.ray": ("roundel.ray", "ElasticRayExecutor RayExecutor"),
        "horovod.spark": ("roundel.spark", "run run_elastic"),
    },
}


def check_none():
    import roundel
    from horovod.common import exceptions, util

    assert horovod.__version__ == "0.28.1"
    assert exceptions.HostsUpdatedInterrupt is roundel.elastic.HostsUpdatedInterrupt
    assert util.mpi_built(verbose=True) == roundel.mpi_built()
    assert not util.extension_available("mxnet")
    assert [n for n in range(10) if util.num_rank_is_power_2(n)] == [1, 2, 4, 8]
    assert util.split_list([*range(8)], 3) == [[0, 1, 2], [3, 4, 5], [6, 7]]
    assert util.split_list([7], 3) == [[7], [], []]
    assert not {"keras", "pyspark", "ray", "tensorflow", "torch"} & set(sys.modules)


def check_torch():
    import horovod.torch as hvd
    import torch
    from horovod.common.util import extension_available

    # Libraries reach these without importing them.
    assert hvd.mpi_ops.Sum is hvd.Sum
    assert hvd.elastic.sampler.ElasticSampler is hvd.elastic.ElasticSampler
    assert hvd.compression.FP16Compressor is hvd.Compression.fp16
    assert extension_available("torch")

    class Rounding(hvd.compression.Compressor):
        @staticmethod
        def compress(tensor):
            return tensor.round(), None

    hvd.init()
    assert hvd.allreduce(torch.tensor([1.25, 2.75]), compression=Rounding).tolist() == [1, 3]


def check_tensorflow():
    import horovod.tensorflow as hvd
    import tensorflow as tf

    assert hvd.compression.Compression.none is hvd.Compression.none
    assert hvd._executing_eagerly()
    with tf.Graph().as_default():
        assert not hvd._executing_eagerly()


def check_objects(modules):
    for path, (origin, names) in modules.items():
        alias, original = importlib.import_module(path), importlib.import_module(origin)
        for name in names.split() or original.__all__:
            if f"{path}.{name}" not in modules:
                assert getattr(alias, name) is getattr(original, name), f"{path}.{name}"


if __name__ == "__main__":
    globals().get(f"check_{sys.argv[1]}", lambda: None)()
    check_objects(MODULES[sys.argv[1]])
