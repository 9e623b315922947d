"""Knows Roundel's failures among TensorFlow's and JAX's exceptions, without importing those."""


def may_be_peer_lost(error: BaseException) -> bool:
    """A lost peer is an UnknownError. Under XLA any failure is an InternalError, a mismatch too."""
    kind = type(error)
    is_tensorflows = kind.__module__.startswith("tensorflow.")
    names = ("UnknownError", "InternalError") if is_tensorflows else ("JaxRuntimeError",)
    return kind.__name__ in names and "roundel: " in str(error)
