"""The guide's program for JAX, as release 0.2 printed it, and then a check."""

import jax
import jax.numpy as jnp
import optax
import roundel.jax as hvd
from flax import linen as nn

hvd.init()
model = nn.Sequential([nn.Dense(32), nn.relu, nn.Dense(1)])
params = hvd.broadcast_parameters(model.init(jax.random.key(0), jnp.ones((1, 8))), root_rank=0)
optimizer = hvd.DistributedOptimizer(optax.adam(0.01))
state = optimizer.init(params)


@jax.jit
def step(params, state, x, y):
    loss, gradients = jax.value_and_grad(lambda p: jnp.mean((model.apply(p, x) - y) ** 2))(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state, hvd.allreduce(loss)


for x in jax.random.normal(jax.random.key(hvd.rank()), (500, 16, 8)):  # This rank's batches
    params, state, loss = step(params, state, x, x.sum(axis=1, keepdims=True))
print(f"loss: {loss:.6f}")

assert loss < 0.01
print("all is as released")
