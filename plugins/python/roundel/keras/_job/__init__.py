"""What distribute() makes of a model: fit(), evaluate() and predict() as one job on all ranks.

Keras' own loops know only one process, so these calls have loops of their own, from the top:

| `_model`                 | what a distributed model keeps between calls                    |
| `_recovery`              | runs a call to its end, whichever ranks come and go             |
| `_calls`                 | the three loops, which can stop and go on at any batch          |
| `_callbacks`             | which callbacks run on which ranks                              |
| `_feed`, `_sources`      | which batches make an epoch; how a rank gets its rows of each   |
| `_step`, `_whole_batch`  | one step and its logs; losses that are not a mean over the rows |
| `_weights`, `_saving`    | keeps the ranks' weights alike; writes them without a race      |
"""

from ._model import DistributedModel

__all__ = ["DistributedModel"]
