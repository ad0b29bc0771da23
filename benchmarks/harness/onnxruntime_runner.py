"""Runs a model in ONNX Runtime. As a program, it converts one: MODEL SAMPLES FOLDER [--int8]."""

import functools
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.contenders import DOES_NOT_CONVERT, Contender
from benchmarks.harness.runner import Arrays, Call, Runner, common_shapes
from benchmarks.workloads.cache import read_samples

OPSET = 18
# In ONNX an output cannot have the name of an input.
OUTPUT_PREFIX = "output/"


def _import_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Its function for this comes too late for the first event.
    import onnxruntime

    return onnxruntime


class OnnxRuntimeRunner(Runner):
    def __init__(self, contender: Contender) -> None:
        super().__init__(contender)
        self._onnxruntime = _import_onnxruntime()

    def _load(self, model: Path, samples: Arrays, callers: int) -> list[Call]:
        return self._load_open(model, [samples]) * callers

    def _load_open(self, model: Path, requests: Sequence[Arrays]) -> list[Call]:
        return _bind(self._onnxruntime, model, requests)


def _bind(onnxruntime: Any, folder: Path, requests: Sequence[Arrays]) -> list[Call]:
    """Fixes the sizes that all the requests share, as our guards do."""
    shapes = common_shapes(requests)
    options = onnxruntime.SessionOptions()
    # As many as TensorFlow takes. Left alone, it counts the machine's cores and not the process's.
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    for dimension, (name, axis) in json.loads((folder / "dimensions.json").read_text()).items():
        if shapes[name][axis] >= 0:
            options.add_free_dimension_override_by_name(dimension, shapes[name][axis])
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    names = [output.name.removeprefix(OUTPUT_PREFIX) for output in session.get_outputs()]

    def call(feed: Arrays) -> Arrays:
        return dict(zip(names, session.run(None, feed), strict=True))

    return [functools.partial(call, feed) for feed in requests]


class _Erfc:
    """Teaches tf2onnx the op that TensorFlow's GELU has, as `1 + erf(-x)`."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: object) -> None:
        def make(op: str, *inputs: str) -> str:
            return graph.make_node(op, list(inputs)).output[0]

        def constant(name: str, value: float) -> str:
            return graph.make_const(f"{node.name}/{name}", np.array(value, np.float32)).output[0]

        product = node.inputs[0]
        if product.type == "Mul" and product.inputs[0].type == "Neg" and product.inputs[1].is_const():
            # ONNX Runtime fuses a GELU only in this spelling.
            divisor = constant("divisor", 1 / product.inputs[1].get_tensor_value(as_list=False))
            negated = make("Div", product.inputs[0].input[0], divisor)
        else:
            negated = make("Neg", node.input[0])
        node.type = "Add"
        graph.replace_inputs(node, [make("Erf", negated), constant("one", 1)])


def _quantize(path: Path) -> None:
    """Its dynamic quantization with the defaults, which like ours needs no calibration."""
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(path, path)


def convert(model: Path, samples: Path, folder: Path, quantizes: bool) -> None:
    onnxruntime = _import_onnxruntime()
    from tf2onnx import convert, handler, tf_loader

    handler.tf_op("Erfc")(_Erfc)
    folder.mkdir()
    try:
        graph_def, inputs, outputs, names = tf_loader.from_saved_model(
            str(model), None, None, "serve", ["serving_default"], return_tensors_to_rename=True
        )
        names.update({tensor: OUTPUT_PREFIX + names[tensor] for tensor in outputs})
        converted, _ = convert.from_graph_def(
            graph_def, input_names=inputs, output_names=outputs, opset=OPSET, tensors_to_rename=names
        )
        dimensions = {
            dimension.dim_param: (value.name, axis)
            for value in converted.graph.input
            for axis, dimension in enumerate(value.type.tensor_type.shape.dim)
            if dimension.dim_param
        }
        (folder / "model.onnx").write_bytes(converted.SerializeToString())
        if quantizes:
            _quantize(folder / "model.onnx")
        (folder / "dimensions.json").write_text(json.dumps(dimensions))
        _bind(onnxruntime, folder, [read_samples(samples)])  # The converter copies the ops that it lacks.
    except (OSError, MemoryError):  # no fault of the model
        raise
    except Exception as error:  # their errors share no other base
        sys.exit(f"{DOES_NOT_CONVERT}: {' '.join(str(error).split()).rpartition('Error ')[2]}")


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:4]), quantizes="--int8" in sys.argv[4:])
