"""PyTorch's entry point. It is outside the package, since whatever keeps that from being imported,
such as a program's own roundel.py, must not fail the import of PyTorch."""

import warnings


def register_torch_backend() -> None:
    try:
        from roundel._torch_backend import register

        register()
    except Exception as error:
        warnings.warn(f"roundel: torch.distributed will lack the backend: {error!r}", stacklevel=2)
