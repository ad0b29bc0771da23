"""Training steps that hold their own tape and optimizer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from keras import layers

CLASSES = 10
Batch = tuple[tf.Tensor, tf.Tensor]


@dataclass(frozen=True)
class Training:
    """An undecorated step that returns its loss, and the batches to give it in turn."""

    step: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
    batches: list[Batch]
    # With a compiled Keras model, the race runs the model's own step.
    model: keras.Model | None = None
    # It trains on these first, so that what is compiled for them is timed on others.
    earlier_batches: Sequence[Batch] = ()


def mlp(width: int = 512, depth: int = 3) -> Training:
    model = keras.Sequential([keras.Input((256,))])
    for _ in range(depth):
        model.add(layers.Dense(width))
        model.add(layers.LayerNormalization())
        model.add(layers.Activation("gelu"))
    model.add(layers.Dense(CLASSES))
    return _classification(model, batch=64)


def cnn() -> Training:
    model = keras.Sequential([keras.Input((32, 32, 3))])
    for filters in (32, 64, 128):
        model.add(layers.Conv2D(filters, 3, padding="same", use_bias=False))
        model.add(layers.BatchNormalization())
        model.add(layers.ReLU())
        model.add(layers.MaxPooling2D())
    model.add(layers.GlobalAveragePooling2D())
    model.add(layers.Dense(CLASSES))
    return _classification(model, batch=32)


def _classification(model: keras.Model, batch: int) -> Training:
    optimizer = keras.optimizers.Adam()
    optimizer.build(model.trainable_variables)
    cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step(inputs: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = cross_entropy(labels, model(inputs, training=True))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss

    # Few batches come round often, so the loss soon falls, and shows it if the updates are wrong.
    rng = np.random.default_rng(0)
    batches = [
        (
            tf.constant(rng.standard_normal((batch, *model.input_shape[1:]), np.float32)),
            tf.constant(rng.integers(0, CLASSES, batch, np.int32)),
        )
        for _ in range(4)
    ]
    return Training(step, batches)
