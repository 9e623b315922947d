"""What the `elastic` modules of all frameworks share."""
