"""Keras models that train on token ids, with dropout and a mask for the padding of short sentences."""

from collections.abc import Iterable, Sequence

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from benchmarks.workloads.training import CLASSES, Batch, Training

VOCABULARY = 5000


def lstm(units: int = 128, steps: int = 80) -> Training:
    model = keras.Sequential([keras.Input((None,), dtype="int32")])
    model.add(layers.Embedding(VOCABULARY, 64, mask_zero=True))
    model.add(layers.LSTM(units, dropout=0.2))
    model.add(layers.Dense(CLASSES))
    return _training(model, _batches(np.random.default_rng(0), 32, [steps] * 4))


def transformer(timed: int, earlier: int, depth: int = 2, width: int = 128, heads: int = 4) -> Training:
    """Each batch is as long as its longest sentence, which has 40 to 80 tokens."""
    token_ids = keras.Input((None,), dtype="int32")
    x = layers.Dropout(0.1)(_Embedding(width)(token_ids))
    mask = ops.not_equal(token_ids, 0)
    for _ in range(depth):
        attention = layers.MultiHeadAttention(heads, width // heads, dropout=0.1)
        attended = attention(x, x, attention_mask=ops.expand_dims(mask, 1))
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        expanded = layers.Dense(4 * width, activation="gelu")(x)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(layers.Dense(width)(expanded)))
    model = keras.Model(token_ids, layers.Dense(CLASSES)(layers.GlobalAveragePooling1D()(x, mask=mask)))
    rng = np.random.default_rng(0)
    return _training(model, *(_batches(rng, 16, rng.integers(40, 81, count)) for count in (timed, earlier)))


def _training(model: keras.Model, batches: list[Batch], earlier: Sequence[Batch] = ()) -> Training:
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(), loss, jit_compile=False)
    return Training(lambda *batch: model.train_step(batch)["loss"], batches, model, earlier)


class _Embedding(layers.Layer):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = layers.Embedding(VOCABULARY, width), layers.Embedding(128, width)

    def call(self, token_ids: keras.KerasTensor) -> keras.KerasTensor:
        return self.tokens(token_ids) + self.positions(ops.arange(ops.shape(token_ids)[1]))


def _batches(rng: np.random.Generator, size: int, lengths: Iterable[int]) -> list[Batch]:
    def draw(length: int) -> Batch:
        is_real = np.arange(length) < rng.integers(length // 2, length + 1, (size, 1))
        token_ids = rng.integers(1, VOCABULARY, (size, length), np.int32) * is_real
        return tf.constant(token_ids), tf.constant(rng.integers(0, CLASSES, size, np.int32))

    return list(map(draw, lengths))
