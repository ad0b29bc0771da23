"""Builds MobileNetV2, optimizes it, and confirms the speed-up that the command reports.

The weights are random, which changes nothing about the speed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

SIDE = 224


def build_classifier(pictures: np.ndarray) -> keras.Model:
    """With its initial statistics the network would ignore its input, so they are taken from `pictures`."""
    image = keras.Input((SIDE, SIDE, 3), name="image")
    model = keras.applications.MobileNetV2(weights=None, input_tensor=image, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model([pictures], training=True)
    return model


def median_milliseconds(signatures: list, image: tf.Tensor) -> list[float]:
    """The models take turns, so that a busy moment slows both."""
    times: list[list[float]] = [[] for _ in signatures]
    for _ in range(20):
        for signature, taken in zip(signatures, times, strict=True):
            for _ in range(5):
                start = time.perf_counter()
                signature(image=image)
                taken.append(time.perf_counter() - start)
    return [1000 * statistics.median(taken) for taken in times]


def main(folder: Path) -> None:
    keras.utils.set_random_seed(0)
    print("Exporting MobileNetV2", flush=True)
    pictures = np.random.default_rng(0).uniform(-1, 1, (4, SIDE, SIDE, 3)).astype(np.float32)
    build_classifier(pictures).export(folder / "model", verbose=False)
    np.savez(folder / "inputs.npz", image=pictures[:1])

    arguments = ["optimize", "model", "model_fast", "--samples", "inputs.npz", "--freeze"]
    print("\n$ tf-jit-passes", *arguments, flush=True)
    subprocess.run([sys.executable, "-m", "tf_jit_passes", *arguments], cwd=folder, check=True)

    # From here on it is stock TensorFlow: this process never imports tf_jit_passes.
    models = [tf.saved_model.load(str(folder / name)) for name in ("model", "model_fast")]
    signatures = [model.signatures["serving_default"] for model in models]
    image = tf.constant(pictures[1:2])
    before, after = (signature(image=image)["output_0"].numpy() for signature in signatures)
    difference = np.abs(after - before).max() / np.abs(before).max()
    print(f"\nOn another picture, the outputs differ by at most {difference:.1e} of the largest.")
    np.testing.assert_array_less(difference, 1e-4)
    slow, fast = median_milliseconds(signatures, image)
    print(f"Before: {slow:.2f} ms a call\nAfter:  {fast:.2f} ms a call, {slow / fast:.2f} times as fast")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
