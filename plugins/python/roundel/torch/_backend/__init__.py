"""The "roundel" backend of torch.distributed. roundel._torch_backend registers it."""
