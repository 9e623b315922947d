"""Reads Fashion-MNIST from the folder in FASHION_MNIST, or from Debian's dataset-fashion-mnist."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def _read(name: str, header_bytes: int) -> Any:
    with gzip.open(FOLDER / name) as file:
        return np.frombuffer(file.read(), np.uint8, offset=header_bytes)


def load(part: str) -> tuple[Any, Any]:
    """The images, as rows of 784 values from 0 to 1, and the labels of "train" or "t10k"."""
    images = _read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    return images / np.float32(255), _read(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int32)
