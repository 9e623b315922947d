"""The one helper of Horovod's that libraries call."""

import tensorflow as tf

_executing_eagerly = tf.executing_eagerly
