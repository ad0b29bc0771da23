"""What a model takes, for the samples that do not name their inputs or their types."""

import contextlib
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.errors import InputError
from tf_jit_passes.graph import split_tensor_name
from tf_jit_passes.models.model import CannotRun, Model
from tf_jit_passes.ops import kinds

_DEFAULT = tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
_EXAMPLE_PARSERS = kinds.ops(
    "ParseExample ParseExampleV2 ParseSingleExample "
    "ParseSequenceExample ParseSequenceExampleV2 ParseSingleSequenceExample"
)


class Taken(NamedTuple):
    """The inputs of one signature, by key."""

    specs: Mapping[str, tf.TensorSpec]
    parses_examples: bool = False

    def strings(self) -> list[str]:
        return [key for key, spec in self.specs.items() if spec.dtype == tf.string]

    def only_key(self) -> str:
        if len(self.specs) != 1:
            known = (
                f"its inputs are {', '.join(self.specs)}" if self.specs else "it has no signature with any"
            )
            raise InputError(f"this names no input, which suits only a model with one; {known}")
        return next(iter(self.specs))


@dataclasses.dataclass(frozen=True)
class Signatures:
    """Those of all tag sets. A graph without any has one, of the placeholders that its outputs need."""

    models: Sequence[Model] = ()
    outputs: Sequence[str] = ()
    inputs: Sequence[str] = ()

    @cached_property
    def by_name(self) -> dict[str, Taken]:
        found: dict[str, Taken] = {}
        for model in sorted(self.models, key=lambda model: tf.saved_model.SERVING in model.tags):
            for signature in model.signatures():
                with contextlib.suppress(CannotRun):  # Optimizing reports a broken signature.
                    found[signature.name] = _taken(model, signature.inputs, signature.outputs.values())
        if found or not self.models:
            return found
        return {_DEFAULT: self._of_graph(self.models[0])}

    def named(self, name: str = "") -> Taken:
        """Without a name, the signature that Serving would pick, or else the one way to call the model."""
        if found := self.by_name.get(name or _DEFAULT):
            return found
        known = ", ".join(self.by_name)
        if name:
            raise InputError(f"the model has no signature {name!r}; it has {known}")
        if len({tuple(taken.specs) for taken in self.by_name.values()}) > 1:
            raise InputError(f"this names no signature, and the model has no {_DEFAULT!r}; it has {known}")
        return next(iter(self.by_name.values()), Taken({}))

    def specs(self) -> dict[str, tf.TensorSpec]:
        return {key: spec for taken in self.by_name.values() for key, spec in taken.specs.items()}

    def _of_graph(self, model: Model) -> Taken:
        def present(names: Sequence[str]) -> list[str]:
            return [name for name in names if split_tensor_name(name)[0] in model.graph.nodes]

        fed = present(self.inputs)
        outputs = present(self.outputs) or list(model.graph.nodes)
        run = model.nodes_run(outputs, fed)
        fed += [node.name for node in model.graph if node in run and node.op in kinds.PLACEHOLDERS]
        return _taken(model, {n: n for n in fed if not is_fed_by_loader(n, model.meta_graph)}, outputs)


def is_fed_by_loader(name: str, meta_graph: MetaGraphDef) -> bool:
    """Whether a node takes the path of the checkpoint or of an asset, and so is no input for callers."""
    assets = (asset.tensor_info.name for asset in meta_graph.asset_file_def)
    # A graph that was cut out of a SavedModel has lost its SaverDef, but not the placeholder.
    paths = ("saver_filename", meta_graph.saver_def.filename_tensor_name, *assets)
    return name.partition(":")[0] in {path.partition(":")[0] for path in paths}


def _taken(model: Model, inputs: Mapping[str, str], outputs: Collection[str]) -> Taken:
    specs = {}
    for key, tensor in ((key, model.tensor(name)) for key, name in inputs.items()):
        is_declared = tensor.node.op in kinds.FEEDS and "shape" in tensor.node.spec.node_def.attr
        shape = tf.TensorShape(tensor.node.spec["shape"].shape) if is_declared else None
        specs[key] = tf.TensorSpec(shape, tensor.dtype or tf.float32)
    node_defs = model.node_defs(model.nodes_run(outputs, inputs.values()))
    return Taken(specs, any(node_def.op in _EXAMPLE_PARSERS for node_def in node_defs))
