"""Measures the peak memory of `optimize` on models that are nearly all weights.

The figure is for all its processes together, and includes TensorFlow itself.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.harness import tables
from benchmarks.harness.programs import run_python

WIDTH = 1024
LAYER_MEGABYTES = 4  # a square of that width in float32
INPUT = tf.TensorSpec([1, WIDTH], name="x")


def weights(megabytes: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    layers = range(max(megabytes // LAYER_MEGABYTES, 1))
    return [rng.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5 for _ in layers]


def network(layers: Sequence[np.ndarray | tf.Variable]) -> tf.types.experimental.ConcreteFunction:
    def serve(x: tf.Tensor) -> tf.Tensor:
        for layer in layers:
            x = tf.tanh(x @ layer)
        return x

    return tf.function(serve, autograph=False).get_concrete_function(INPUT)


def save_variables(megabytes: int, folder: Path) -> Path:
    model = tf.Module()
    model.layers = [tf.Variable(layer) for layer in weights(megabytes)]
    tf.saved_model.save(model, folder / "model", network(model.layers))
    return folder / "model"


def save_constants(megabytes: int, folder: Path) -> Path:
    graph_def = network(weights(megabytes)).graph.as_graph_def()
    return Path(tf.io.write_graph(graph_def, str(folder), "frozen.pb", as_text=False))


# Each model with its default size in MB, and the flags that it is optimized with.
MODELS: dict[str, tuple[Callable[[int, Path], Path], int, list[str]]] = {
    "variables": (save_variables, 3072, ["--no-verify", "--no-tune"]),
    "constants": (save_constants, 512, ["--no-verify"]),
}


def peak_megabytes(source: Path, flag: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = ["-m", "tf_jit_passes", "optimize", source, Path(folder, source.name), flag]
        return run_python(command, os.environ).peak_megabytes


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.optimizer_memory", description=__doc__)
    for name, (_, default, _) in MODELS.items():
        parser.add_argument(f"--{name}", type=int, default=default, metavar="MB", help="default: %(default)s")
    sizes = vars(parser.parse_args(argv))
    lines = []
    for name, (save, _, flags) in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            source = save(sizes[name], Path(folder))
            title = f"{sizes[name]} MB of {name}"
            lines += [[f"{title}, `{flag}`", f"{peak_megabytes(source, flag):.0f} MB"] for flag in flags]
    print(f"{tables.machine()}\n\n{tables.markdown(['Model and options', 'Peak memory'], lines)}")


if __name__ == "__main__":
    main()
