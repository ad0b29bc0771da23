"""Gets the HLO of a model's signature, or of one cluster in an optimized model."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_jit_passes import hlo
from tf_jit_passes.errors import InputError
from tf_jit_passes.models.examples import Examples, Input, Padded, Sample
from tf_jit_passes.models.files import ModelFile, PathLike, read_model
from tf_jit_passes.models.model import VARIABLES
from tf_jit_passes.models.packed import open_model
from tf_jit_passes.models.profiles import choose_profiles
from tf_jit_passes.models.samples import Signatures
from tf_jit_passes.passes.xla.written_cluster import CLUSTER_NAME
from tf_jit_passes.processes.remote import Child, ProcessError
from tf_jit_passes.scratch import scratch_folder
from tf_jit_passes.tf_internals.error_text import cause_of
from tf_jit_passes.tf_internals.hlo_compiler_ir import compiler_ir


@dataclass(frozen=True)
class _Call:
    """What to run of a model, and on which inputs."""

    source: PathLike
    signature: str | None
    outputs: Sequence[str]
    examples: Examples


def export_hlo(
    model: PathLike,
    *,
    signature: str | None = None,
    cluster: str | None = None,
    optimized: bool = False,
    outputs: Sequence[str] = (),
    samples: Sample | None = None,
    shapes: Mapping[str, Any] | None = None,
) -> hlo.Module:
    """The module that XLA gets for the CPU, or with `optimized` the one that its passes make of it.

    Args:
        model: A SavedModel, or a frozen GraphDef or MetaGraph.
        signature: The SavedModel's signature; by default `serving_default`, or the only one.
        cluster: The name of one cluster. The model is run once, in a child process, to compile it.
        optimized: Whether to take the module after XLA's passes.
        outputs: The tensors to compute, for a model that is not a SavedModel.
        samples: Example inputs by name, or the path of a file or folder of requests. The first is used.
        shapes: A shape for each input name. Sizes that are neither given nor known are 1.
    """
    with open_model(model) as stored:
        examples = Examples.of(samples, shapes, Signatures(stored.models(), outputs))
        call = _Call(stored.path, signature, outputs, examples)
        if cluster is not None:
            _check_cluster(stored, cluster)
            return _dumped_cluster(call, cluster, optimized)
        function, arguments = _load(stored, call)
        try:
            return hlo.from_proto(compiler_ir(function, arguments, optimized))
        except (ValueError, tf.errors.OpError) as error:
            hint = "Optimize the model and export one of its clusters instead"
            raise InputError(f"XLA cannot compile this whole. {hint}. The cause: {cause_of(error)}") from None


def _check_cluster(stored: ModelFile, cluster: str) -> None:
    functions = (f for meta_graph in stored.meta_graphs for f in meta_graph.graph_def.library.function)
    known = sorted({f.signature.name for f in functions if CLUSTER_NAME.fullmatch(f.signature.name)})
    if cluster not in known:
        have = f"it has {', '.join(known)}" if known else "it has none, so run `tf-jit-passes optimize` first"
        raise InputError(f"the model has no cluster {cluster!r}; {have}")


def _load(stored: ModelFile, call: _Call) -> tuple[Callable[..., Any], dict[str, tf.Tensor]]:
    """A function of one dict of tensors, and such a dict."""
    function, specs = (_signature if stored.folder else _frozen_graph)(stored, call)
    inputs = [
        Input(
            key,
            (key, f"{key}:0"),
            spec.dtype.as_datatype_enum,
            None if spec.shape.rank is None else tuple(-1 if n is None else n for n in spec.shape),
        )
        for key, spec in specs.items()
    ]
    examples = call.examples
    examples.check(inputs)
    feeds = choose_profiles(dataclasses.replace(examples, padded=Padded.NOTHING), inputs).feeds[0]
    arguments = {}
    for item in inputs:
        sample = examples.sample_for(item, examples.samples[0][1]) if examples.samples else None
        dtype = tf.as_dtype(item.dtype)
        if sample is None:
            arguments[item.node] = tf.zeros(feeds[item.node].shape, dtype)
        else:
            arguments[item.node] = tf.constant(np.asarray(sample, dtype.as_numpy_dtype), dtype)
    return function, arguments


def _signature(stored: ModelFile, call: _Call) -> tuple[Callable[..., Any], Mapping[str, Any]]:
    if call.outputs:
        raise InputError("a SavedModel is exported by --signature, not by --outputs")
    tags = {
        key: list(meta_graph.meta_info_def.tags)
        for meta_graph in reversed(stored.meta_graphs)
        for key in meta_graph.signature_def
        if not key.startswith("__")
    }
    key = call.signature or (next(iter(tags)) if len(tags) == 1 else "serving_default")
    if key not in tags:
        raise InputError(f"the model has no signature {key!r}; it has {', '.join(sorted(tags)) or 'none'}")
    try:
        loaded = tf.saved_model.load(str(stored.folder), tags[key])
    except (ValueError, RuntimeError, tf.errors.OpError) as error:
        raise InputError(f"TensorFlow cannot load {stored.folder}: {cause_of(error)}") from None
    # The closure holds `loaded`, which owns the variables.
    return lambda feed: loaded.signatures[key](**feed), loaded.signatures[key].structured_input_signature[1]


def _frozen_graph(stored: ModelFile, call: _Call) -> tuple[Callable[..., Any], Mapping[str, Any]]:
    if call.signature or not call.outputs:
        raise InputError(f"{stored.path} is not a SavedModel, so name what to compute with --outputs")
    graph_def = stored.meta_graphs[0].graph_def
    try:
        whole = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(graph_def, name=""), [])
        fetches = [whole.graph.get_tensor_by_name(n if ":" in n else f"{n}:0") for n in call.outputs]
    except (KeyError, ValueError, tf.errors.OpError) as error:
        raise InputError(f"{stored.path}: {cause_of(error)}") from None
    needed = tf.compat.v1.graph_util.extract_sub_graph(graph_def, [fetch.op.name for fetch in fetches]).node
    if any(node.op in VARIABLES for node in needed):
        raise InputError(f"{stored.path} holds no values for its variables; export a SavedModel or freeze it")
    feeds = {n.name: whole.graph.get_tensor_by_name(f"{n.name}:0") for n in needed if n.op == "Placeholder"}
    pruned = whole.prune(list(feeds.values()), fetches)
    return lambda feed: pruned(*(feed[key] for key in feeds)), feeds


def _dumped_cluster(call: _Call, cluster: str, optimized: bool) -> hlo.Module:
    """A cluster's shapes and constant arguments exist only at run time, so XLA is watched as it compiles."""
    with scratch_folder() as folder:
        # XLA reads its flags once in a process.
        flags = f'--xla_dump_to="{folder}" --xla_dump_hlo_as_proto --xla_dump_hlo_module_re=cluster_'
        child = Child(XLA_FLAGS=f"{os.environ.get('XLA_FLAGS', '')} {flags}", CUDA_VISIBLE_DEVICES="-1")
        try:
            with contextlib.closing(child):
                failure = child.call(_run_once, call)
        except ProcessError as error:
            failure = str(error)
        stage = "after" if optimized else "before"
        dumps = sorted(Path(folder).glob(f"*{stage}_optimizations.hlo.pb"), reverse=True)
        ran = {name: dump for dump in dumps for name in CLUSTER_NAME.findall(dump.name)}
        if cluster in ran:
            return hlo.read(ran[cluster])
    raise InputError(
        failure
        or f"{cluster} did not run; those that did: {', '.join(sorted(ran)) or 'none'}. Name its signature, "
        "and give the --shape or --samples that the model was optimized for"
    )


def _run_once(call: _Call) -> str | None:
    """Runs in the child. A string says why the call failed."""
    try:
        function, arguments = _load(read_model(call.source), call)
        function(arguments)
    except InputError as error:
        return str(error)
    except tf.errors.OpError as error:
        return f"the model fails on these inputs; give real ones with --samples. {cause_of(error)}"
    return None
