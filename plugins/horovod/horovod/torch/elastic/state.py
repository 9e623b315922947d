"""The state for elastic training."""

from roundel.torch.elastic import TorchState

__all__ = ["TorchState"]
