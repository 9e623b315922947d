"""A pytest plugin that runs PyTorch's CUDA kernels on the CPU, for the double.

A kernel reads its inputs when its stream has come to it, and its outputs reach the device late.
Memory, copies, streams, events and the caching allocator stay PyTorch's own. Unlike a real launch
it waits for the stream, so a test that holds a stream up can put only copies on it.
"""

import ctypes
import functools
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map

DOUBLE = ctypes.CDLL("libcuda.so.1")
# These launch nothing, and neither do views.
NATIVE = {
    "_efficientzerotensor",
    "_local_scalar_dense",
    "empty",
    "empty_strided",
    "is_set_to",
    "message_stream",
    "resize_",
    "set_",
}
ANY_DIRECTION = 4


def is_on_device(value):
    return isinstance(value, torch.Tensor) and value.is_cuda


def call(function, tensor, *arguments):
    stream = torch.cuda.current_stream(tensor.device).cuda_stream
    with torch.cuda.device(tensor.device):
        function(*map(ctypes.c_void_p, (stream, tensor.data_ptr(), *arguments)))


def host_twin(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")


def load(tensor):
    twin = host_twin(tensor)
    if tensor.numel() > 0:
        call(DOUBLE.double_load, tensor, twin.untyped_storage().nbytes(), twin.data_ptr())
    return twin


def store(tensor, values):
    """Memory between the elements is left alone, since a collective may be writing it."""
    if tensor.numel() > 0:
        twin, width = host_twin(tensor).copy_(values), tensor.element_size()
        mask = torch.zeros(twin.untyped_storage().nbytes(), dtype=torch.uint8, device="cpu")
        strides = [each * width for each in tensor.stride()]
        mask.as_strided((*tensor.shape, width), (*strides, 1)).fill_(1)
        call(DOUBLE.double_store, tensor, len(mask), twin.data_ptr(), mask.data_ptr())
    return tensor


def written_by(schema, args, kwargs):
    given = dict(zip((each.name for each in schema.arguments), args)) | kwargs
    names = [each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    # Batch normalisation writes these without saying so.
    names += ["running_mean", "running_var"]
    return filter(is_on_device, tree_leaves([given.get(name) for name in names]))


def run(op, *args, **kwargs):
    inputs = {id(each): each for each in tree_leaves((args, kwargs)) if is_on_device(each)}
    twins = {key: load(each) for key, each in inputs.items()}
    originals = {id(twins[key]): each for key, each in inputs.items()}
    device = next(iter(inputs.values())).device if inputs else kwargs.get("device")

    def to_host(value):
        return (
            torch.device("cpu") if isinstance(value, torch.device) else twins.get(id(value), value)
        )

    def to_device(value):
        if not isinstance(value, torch.Tensor) or id(value) in originals:
            return originals.get(id(value), value)
        return store(torch.empty_like(value, device=device), value)

    results = op(*tree_map(to_host, args), **tree_map(to_host, kwargs))
    for each in written_by(op._schema, args, kwargs):
        twin = twins[id(each)]
        store(each if each.shape == twin.shape else each.resize_(twin.shape), twin)
    return tree_map(to_device, results)


def copy(target, source, non_blocking=False):
    on_device = target if target.is_cuda else source
    stream = torch.cuda.current_stream(on_device.device)
    are_alike = (target.dtype, target.shape) == (source.dtype, source.shape)
    if target.data_ptr() == source.data_ptr() and target.stride() == source.stride() and are_alike:
        return target
    if are_alike and target.is_contiguous() and source.is_contiguous():
        words = target.data_ptr(), source.data_ptr(), target.nbytes, ANY_DIRECTION
        with torch.cuda.device(on_device.device):
            DOUBLE.cudaMemcpyAsync(*map(ctypes.c_void_p, (*words, stream.cuda_stream)))
    else:
        values = load(source) if source.is_cuda else source
        (store if target.is_cuda else torch.Tensor.copy_)(target, values)
    if target.is_cuda != source.is_cuda and not non_blocking:
        stream.synchronize()
    return target


def replace_kernels():
    library = torch.library.Library("aten", "IMPL")
    for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        space, _, full_name = qualified.partition("::")
        name, _, overload = full_name.partition(".")
        if space == "aten" and name not in NATIVE:
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            if not op.is_view:
                library.impl(full_name, functools.partial(run, op), "CUDA")
    library.impl("copy_", copy, "CUDA")
    return library


torch.backends.cudnn.enabled = False
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    # The kernels last as long as this does.
    LIBRARY = replace_kernels()
