"""What an inference builder returns, and how it is written to disk."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from benchmarks.workloads.cache import Draw, Feed, read_samples, write_inputs


@dataclass(frozen=True)
class Servable:
    """A Keras model, a `tf.function` with an input signature or a SavedModel, and a source of inputs."""

    model: keras.Model | Callable[..., dict[str, tf.Tensor]] | Path
    draw: Draw
    variables: Sequence[tf.Variable] = ()  # those that the function reads

    def save(self, folder: Path) -> None:
        path = str(folder)
        if isinstance(self.model, keras.Model):
            self.model.export(path, verbose=False)
        elif isinstance(self.model, Path):
            shutil.copytree(self.model, path, copy_function=shutil.copyfile)
        else:
            module = tf.Module()
            module.weights = list(self.variables)
            module.serve = self.model
            tf.saved_model.save(module, path, signatures=module.serve)

    def export(self, folder: Path, requests: int = 0) -> None:
        """Writes `model/` and the inputs, and checks what was written."""
        path = str(folder / "model")
        self.save(folder / "model")
        rng = np.random.default_rng(0)
        write_inputs(folder, self.draw, requests, rng)
        samples = read_samples(folder / ("samples" if requests else "samples.npz"))
        check_outputs_follow_inputs(path, samples, self.draw(rng))


def check_outputs_follow_inputs(path: str, first: Feed, second: Feed) -> None:
    """Refuses a model whose outputs barely move, since comparing them would let a wrong rewrite pass."""
    loaded = tf.saved_model.load(path)
    before, after = (
        loaded.signatures["serving_default"](**tf.nest.map_structure(tf.constant, feed))
        for feed in (first, second)
    )
    for name in before:
        common = tuple(map(slice, np.minimum(before[name].shape, after[name].shape)))
        one, other = before[name].numpy()[common], after[name].numpy()[common]
        change = np.abs(one - other).max() / np.abs(one).max()
        if not change > 0.02:  # also true for NaN
            raise ValueError(f"output {name} changes by only {change:.1e} of its size between two inputs")


def perturb_vectors(model: keras.Model) -> None:
    """Moves biases and scales off their initial 0 and 1, where dropping one would go unnoticed."""
    rng = np.random.default_rng(1)
    for weight in model.trainable_weights:
        if len(weight.shape) == 1:
            weight.assign_add(rng.normal(0, 0.05, weight.shape).astype(np.float32))
