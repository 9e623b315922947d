"""Tables and optimizer state of which each rank holds a share, and their checkpoints."""
