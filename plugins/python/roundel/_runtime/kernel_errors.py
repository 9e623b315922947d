"""Knows Roundel's failures among TensorFlow's exceptions, without importing TensorFlow."""


def may_be_peer_lost(error: BaseException) -> bool:
    """A lost peer is an UnknownError. Under XLA any failure is an InternalError, a mismatch too."""
    kind = type(error)
    return (
        kind.__module__.startswith("tensorflow.")
        and kind.__name__ in ("UnknownError", "InternalError")
        and "roundel: " in str(error)
    )
