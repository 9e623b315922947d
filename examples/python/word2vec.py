"""Skip-gram with negative sampling on a large vocabulary: roundel run -np 2 python word2vec.py

The text is made up. Words have Zipf's frequencies, and each occurs beside the words of its topic.
Only the rows of the tables that a step touches go between the ranks.
"""

from typing import Any

import numpy as np
import roundel.tensorflow as hvd
import tensorflow as tf

WORDS, WIDTH, TOPICS = 500_000, 32, 10
PAIRS, NEGATIVES, STEPS, RATE = 1024, 4, 300, 8.0

hvd.init()
random = np.random.default_rng(hvd.rank())
centres = tf.Variable(tf.random.normal([WORDS, WIDTH], stddev=0.1), name="centres")
contexts = tf.Variable(tf.random.normal([WORDS, WIDTH], stddev=0.1), name="contexts")
hvd.broadcast_variables([centres, contexts], root_rank=0)


def words_of(topics: Any) -> Any:
    return random.zipf(1.3, topics.shape) % (WORDS // TOPICS) * TOPICS + topics


def step(words: Any, candidates: Any) -> Any:
    """Each word's first candidate is its true neighbour."""
    with tf.GradientTape() as tape:
        logits = tf.einsum("pw,pcw->pc", tf.gather(centres, words), tf.gather(contexts, candidates))
        truth = tf.one_hot(tf.zeros(PAIRS, tf.int32), 1 + NEGATIVES)
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(truth, logits)) * 5
    tables = [centres, contexts]
    for table, rows in zip(tables, hvd.DistributedGradientTape(tape).gradient(loss, tables)):
        table.scatter_sub(tf.IndexedSlices(RATE * rows.values, rows.indices))
    return hvd.allreduce(loss, name="loss")


traced_step = tf.function(step)
sent_before = hvd.counters()["sent_bytes"]
for number in range(STEPS + 1):
    topics = random.integers(TOPICS, size=(PAIRS, 1 + NEGATIVES))
    loss = traced_step(words_of(topics[:, 0]), words_of(topics))
    if hvd.rank() == 0 and number % 100 == 0:
        print(f"step {number}: loss {loss:.4f}")

if hvd.rank() == 0:
    sent = (hvd.counters()["sent_bytes"] - sent_before) / (STEPS + 1)
    print(f"sent {sent / 1e6:.2f} MB a step, for tables of {2 * WORDS * WIDTH * 4 / 1e6:.0f} MB")
