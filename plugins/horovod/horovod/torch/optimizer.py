"""The optimizer that averages gradients."""

from roundel.torch import DistributedOptimizer

__all__ = ["DistributedOptimizer"]
