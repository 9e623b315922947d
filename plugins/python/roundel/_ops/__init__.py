"""Collectives on tensors of any kind. It stands on _runtime, and knows no framework."""
