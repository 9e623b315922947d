"""What release 0.2 adds for JAX, as its manual shows it."""

import jax
import jax.numpy as jnp
import optax
import roundel.jax as hvd

hvd.init()
params = hvd.broadcast_parameters({"w": jnp.full(2, 1.0 + hvd.rank())}, root_rank=0)
optimizer = hvd.DistributedOptimizer(optax.sgd(1.0))
gradients = {"w": jnp.full(2, float(hvd.rank()))}
updates, _ = jax.jit(optimizer.update)(gradients, optimizer.init(params), params)
assert optax.apply_updates(params, updates)["w"].tolist() == [1 - (hvd.size() - 1) / 2] * 2
assert hvd.allgather(jnp.full(1, hvd.rank())).tolist() == list(range(hvd.size()))
print("all is as released")
