"""Skip-gram on a vocabulary that no rank has room for: roundel run -np 4 python word2vec.py

The text is made up. Words have Zipf's frequencies, and each occurs beside the words of its topic.
Each rank holds a share of the two tables and of Adam's state, and asks the others for the rows that
its batch needs.
"""

from typing import Any

import keras
import numpy as np
import roundel.keras as hvd

WORDS, WIDTH, TOPICS = 2_000_000, 64, 10
PAIRS, NEGATIVES, STEPS, EPOCHS = 1024, 4, 100, 3

random = np.random.default_rng(0)


def words_of(topics: Any) -> Any:
    return random.zipf(1.3, topics.shape) % (WORDS // TOPICS) * TOPICS + topics


# Each word's first candidate is its true neighbour.
topics = random.integers(TOPICS, size=(STEPS * PAIRS, 1 + NEGATIVES))
examples, truth = [words_of(topics[:, 0]), words_of(topics)], np.zeros(topics.shape)
truth[:, 0] = 1

word, candidates = keras.Input([], dtype="int32"), keras.Input([1 + NEGATIVES], dtype="int32")
centres, contexts = hvd.ShardedEmbedding(WORDS, WIDTH), hvd.ShardedEmbedding(WORDS, WIDTH)
logits = keras.ops.einsum("pw,pcw->pc", centres(word), contexts(candidates))
model = keras.Model([word, candidates], logits)
model.compile(keras.optimizers.Adam(0.02), keras.losses.BinaryCrossentropy(from_logits=True))

hvd.distribute(model).fit(examples, truth, batch_size=PAIRS, epochs=EPOCHS, verbose=2)
sent = hvd.counters()["sent_bytes"] / (EPOCHS * STEPS)
hvd.save_checkpoint("word2vec", centres=centres)
if hvd.rank() == 0:
    print(f"the tables and their state take {2 * 3 * WORDS * WIDTH * 4 / 1e6:.0f} MB")
    print(f"this rank sent {sent / 1e6:.2f} MB a step")
