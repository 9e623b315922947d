"""ShardedEmbedding and shard_state for Keras 3, and their checkpoints."""
