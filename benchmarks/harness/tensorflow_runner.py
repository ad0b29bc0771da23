"""Runs a workload in TensorFlow."""

import functools
import itertools
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.harness.contenders import Contender
from benchmarks.harness.runner import Arrays, Call, Runner, as_arrays
from benchmarks.workloads import Workload

Tensors = dict[str, tf.Tensor]

# A training workload's result is its loss at each of these steps, and a Keras model's weights after them.
COMPARED_STEPS = 10


class TensorFlowRunner(Runner):
    def __init__(self, contender: Contender) -> None:
        super().__init__(contender)
        self._training: Any = None
        self._earlier: list[Call] = []
        self._function: Any = None
        self._loaded: Any = None  # a signature does not keep its variables alive
        if contender.plugin:
            import tf_jit_passes

            tf_jit_passes.enable()

    def _load(self, model: Path, samples: Arrays, callers: int) -> list[Call]:
        return self._load_open(model, [samples]) * callers

    def _load_open(self, model: Path, requests: Sequence[Arrays]) -> list[Call]:
        if "tf_jit_passes" in sys.modules and not self.contender.plugin:
            raise RuntimeError("a saved model must run without tf_jit_passes, which this worker has imported")
        self._training = None
        self._loaded = tf.saved_model.load(str(model))
        signature = self._function = self._loaded.signatures["serving_default"]
        if self.contender.jit_compile:
            compiled = tf.function(lambda **inputs: signature(**inputs), jit_compile=True)
            # A concrete function, like the signature, so that both cost the same to call.
            self._function = compiled.get_concrete_function(**signature.structured_input_signature[1])
        return [functools.partial(self._serve, _tensors(feed)) for feed in requests]

    def _serve(self, feed: Tensors) -> Tensors:
        return _finished(self._function(**feed))

    def load_training(self, workload: Workload, plan: Path | None = None) -> None:
        tune = None if plan else self.contender.tunes
        self._load_step(workload, plan=plan, tune=tune, xla=self.contender.compiles)

    def tune_training(self, workload: Workload, budget: float, plan: Path) -> None:
        self._load_step(workload, tune=True, budget=budget, save_plan=plan)
        self.first_call()

    def _load_step(self, workload: Workload, **options: Any) -> None:
        training = self._training = workload.build()
        step, batches = self._decorated(training, options), itertools.cycle(training.batches)
        self._earlier = [functools.partial(step, *batch) for batch in training.earlier_batches]
        self._calls = [lambda: _finished({"loss": step(*next(batches))})]
        if workload.requests:
            self._requests = [lambda b=batch: _finished({"loss": step(*b)}) for batch in training.batches]
            self._calls = [self._whole_pass]

    def _decorated(self, training: Any, options: dict[str, Any]) -> Callable[..., Any]:
        model, given = training.model, {name: value for name, value in options.items() if value is not None}
        if self.contender.rewrites:
            import tf_jit_passes

            if model is None:
                return tf_jit_passes.function(training.step, **given)
            tf_jit_passes.hook_keras(model, **given)
        if model is None:
            return tf.function(training.step, jit_compile=self.contender.jit_compile or None)
        model.jit_compile = self.contender.jit_compile
        model.make_train_function()
        # This is what `fit` calls for each batch.
        return lambda *batch: model.train_function([batch])["loss"]

    def first_call(self) -> tuple[float, Arrays]:
        start = time.perf_counter()
        while self._earlier:
            self._earlier.pop(0)()
        earlier_seconds = time.perf_counter() - start
        seconds, outputs = super().first_call()
        return earlier_seconds + seconds, outputs

    def _outputs_to_compare(self, first: Tensors) -> Arrays:
        if self._training is None:
            return super()._outputs_to_compare(first)
        later = () if self._requests else (self._calls[0]()["loss"] for _ in range(COMPARED_STEPS - 1))
        outputs = {"loss": np.array([*first.values(), *later][:COMPARED_STEPS])}
        if self._training.model:
            outputs["weights"] = np.concatenate(
                [array.ravel() for array in self._training.model.get_weights()]
            )
        return outputs

    def call_with(self, inputs: Arrays) -> tuple[float, Arrays]:
        """Calls a loaded model once on other inputs than its samples."""
        feed = _tensors(inputs)
        start = time.perf_counter()
        outputs = _finished(self._function(**feed))
        return time.perf_counter() - start, as_arrays(outputs)

    def unload(self) -> None:
        self._function = self._loaded = self._training = None
        super().unload()


def _tensors(arrays: Arrays) -> Tensors:
    return {name: tf.constant(array) for name, array in arrays.items()}


def _finished(tensors: Tensors) -> Tensors:
    """Waits for the values. Unlike `.numpy()`, a view adds no copy of a large output to the time."""
    for tensor in tensors.values():
        memoryview(tensor)
    return tensors
