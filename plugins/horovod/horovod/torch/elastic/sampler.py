"""The sampler for elastic training."""

from roundel.torch.elastic import ElasticSampler

__all__ = ["ElasticSampler"]
