"""Warm-up requests, with which TensorFlow Serving compiles every cluster before a client waits for one.

A request that fails stops Serving from loading the model, so each has run here before it is written.
"""

import bisect
import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef

from tf_jit_passes.frontends.stored.attempt import Request
from tf_jit_passes.frontends.stored.cases import Cases
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.graph import limits
from tf_jit_passes.models.examples import spell
from tf_jit_passes.models.files import read_model
from tf_jit_passes.models.model import CannotRun, Model, Signature
from tf_jit_passes.models.serving_files import (
    MOST_WARM_UP_REQUESTS,
    WARM_UP_FILE,
    Batching,
    append_records,
    predict_log,
    read_batching,
    read_records,
)
from tf_jit_passes.ops import kinds
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.tf_internals.error_text import cause_of
from tf_jit_passes.verification.comparison import Case, clusters_called
from tf_jit_passes.verification.inputs import RECIPES, Recipe, make_feeds
from tf_jit_passes.verification.program import Program, check_safe
from tf_jit_passes.verification.progress import progress_bar
from tf_jit_passes.verification.safety import leaves_a_trace
from tf_jit_passes.verification.serving_session import ServingSession
from tf_jit_passes.verification.session import Arrays, Session

# The methods of the signatures that a Predict request may name.
_METHODS = {f"tensorflow/serving/{name}" for name in ("predict", "classify", "regress")}
_MOST_BYTES_PER_NUMBER = 16


def add_warm_up(folder: Path, request: Request, report: Report) -> None:
    """Add requests to the optimized SavedModel in `folder`, and say in the report what was done."""
    tag_sets = (model for model in request.workload.models if tf.saved_model.SERVING in model.tags)
    if not report.cluster_count or not any(model.signatures() for model in tag_sets):
        return
    if not request.settings.options.verify:
        report.notes.append("No warm-up requests were written, since --no-verify does not run the model.")
        return
    existing = read_records(folder / WARM_UP_FILE)
    if existing is None:
        report.notes.append(f"No warm-up requests were added, since {WARM_UP_FILE} is no TFRecord file.")
        return
    served = [model for model in read_model(folder).models() if tf.saved_model.SERVING in model.tags]
    is_padded = any(cluster.pads_batch for cluster in report.plan.clusters)
    maker = _Maker(served, read_batching(folder), request.settings.options.warm_up_with_samples, is_padded)
    room = max(MOST_WARM_UP_REQUESTS - len(existing), 0)
    with progress_bar("Making warm-up requests"):
        new = (record for record in maker.records(request.workload) if record not in existing)
        records = list(itertools.islice(new, room + 1))
    if added := records[:room]:
        append_records(folder / WARM_UP_FILE, added)
        report.notes.append(f"Warm-up requests added to {WARM_UP_FILE}: {len(added)}")
    if len(records) > room:
        report.notes.append(f"Some warm-up requests are left out: Serving takes {MOST_WARM_UP_REQUESTS:,}.")
    report.notes.extend(maker.notes)


class _Maker:
    def __init__(
        self, served: Sequence[Model], batching: Batching | None, may_use_samples: bool, is_padded: bool
    ) -> None:
        # Serving loads the tag set that is just `serve` unless it is told otherwise.
        self._model = min(served, key=lambda model: len(model.tags))
        self._served, self._batching, self._may_use_samples = served, batching, may_use_samples
        self._is_padded = is_padded
        # An ordered set.
        self.notes: dict[str, None] = {}

    def records(self, workload: Workload) -> Iterator[bytes]:
        """Signatures share a session, so that the clusters that they share are compiled once."""
        model, tags = self._model, [other.tags for other in workload.models]
        pick = Cases.to_compile_by_samples if self._may_use_samples else Cases.to_compile
        tasks = [t for t in workload.tasks(pick)[tags.index(model.tags)] if self._is_wanted(t.signature)]
        signatures, session = [task.signature for task in tasks], None
        with contextlib.ExitStack() as stack:
            for signature, cases in tasks:
                try:
                    session = session or stack.enter_context(ServingSession(Program(model, signatures)))
                    yield from self._for_signature(session, signature, cases)
                except CannotRun as error:
                    self._leave_out(signature, error)
                    stack.close()  # A call may still be running in it.
                    session = None

    def _is_wanted(self, signature: Signature) -> bool:
        model = self._model
        if signature.name not in model.meta_graph.signature_def:
            return False
        try:
            nodes = model.nodes_of(signature)
            if not clusters_called(node_defs := model.node_defs(nodes)):
                return False
            self._check_servable(signature.name, node_defs)
            check_safe(model, nodes)
        except CannotRun as error:
            self._leave_out(signature, error)
            return False
        return True

    def _leave_out(self, signature: Signature, error: CannotRun) -> None:
        self.notes[f"No warm-up for signature {signature.name!r}: {error}"] = None

    def _for_signature(
        self, session: Session, signature: Signature, cases: Sequence[Case]
    ) -> Iterator[bytes]:
        model = self._model
        node_defs = model.node_defs(model.nodes_of(signature))
        dtypes = {key: model.tensor(name).dtype for key, name in signature.inputs.items()}
        if self._batching and self._is_padded:
            formed = [_as_formed(case, self._batching) for case in cases]
            cases = list({tuple(case.all_shapes().items()): case for case in formed}.values())
        for case in cases:
            for feeds in self._working_feeds(session, signature, case, node_defs):
                yield predict_log(signature.name, feeds, dtypes)

    def _check_servable(self, name: str, node_defs: Sequence[NodeDef]) -> None:
        definition = self._model.meta_graph.signature_def[name]
        if definition.method_name not in _METHODS:
            raise CannotRun(f"Serving may refuse its method {definition.method_name!r}")
        if not all(info.name for info in (*definition.inputs.values(), *definition.outputs.values())):
            raise CannotRun("a request cannot carry its sparse or ragged tensors")
        outputs = [self._model.tensor(info.name) for info in definition.outputs.values()]
        if not outputs or any(t.node.outputs and t.dtype in (tf.resource, tf.variant) for t in outputs):
            raise CannotRun("it has no outputs that a response can carry")
        for signatures in (other.meta_graph.signature_def for other in self._served):
            if name not in signatures or _input_types(signatures[name]) != _input_types(definition):
                raise CannotRun("another tag set, which shares the file, would refuse the request")
        library = self._model.graph.library
        if lasting := sorted(node.op for node in node_defs if leaves_a_trace(node, library)):
            raise CannotRun(f"it runs {lasting[0]}, so a request would change what later ones return")

    def _working_feeds(
        self, session: Session, signature: Signature, case: Case, node_defs: Sequence[NodeDef]
    ) -> Iterator[Arrays]:
        """Inputs of one shape that run without error: several sets, if their values decide what runs."""
        missing, shapes = clusters_called(node_defs), case.all_shapes()
        # A BatchFunction runs its body on threads that a trace does not see.
        is_hidden = any(node.op == kinds.BATCH_FUNCTION for node in node_defs)
        failure, has_run = _refusal(shapes), False
        attempts: list[tuple[Recipe, Arrays]] = [(recipe, {}) for recipe in RECIPES]
        # A sample is the user's data: it goes into the model only on request, and if nothing else works.
        attempts += [(RECIPES[0], case.given)] * self._may_use_samples
        for recipe, given in [] if failure else attempts:
            if given and has_run:
                break
            feeds = {**make_feeds(self._model, signature, shapes, recipe), **given}
            session.clusters_run.clear()
            outcome = session.call(signature, feeds, trace=True)
            if outcome.error or not self._can_be_batched([*feeds.values(), *outcome.values.values()]):
                failure = cause_of(outcome.error) if outcome.error else "the batching settings rule it out"
                if outcome.error and case.given and not self._may_use_samples:
                    failure += " (see --warm-up-with-samples)"
                continue
            has_run = True
            if is_hidden or missing & session.clusters_run:
                if given:
                    self.notes[f"Warm-up requests for signature {signature.name!r} hold your samples."] = None
                yield feeds
            missing -= session.clusters_run
            if is_hidden or not missing:
                return
        if not has_run:
            inputs = " ".join(f"{key}={spell(dims)}" if dims else key for key, dims in shapes.items())
            self.notes[f"No warm-up for signature {signature.name!r} with {inputs}: {failure}"] = None

    def _can_be_batched(self, arrays: Sequence[np.ndarray]) -> bool:
        """A batching server joins and splits every input and output along the first axis."""
        if self._batching is None:
            return True
        sizes = {array.shape[0] if array.ndim else 0 for array in arrays}
        return len(sizes) == 1 and 0 < min(sizes) <= self._batching.max_size


def _as_formed(case: Case, batching: Batching) -> Case:
    """With the largest batch that the server forms and the bucket holds.

    The server would refuse the bucket's own batch, or round it up and so send it to another bucket.
    """
    batches = {dims[0] if dims else 0 for dims in case.all_shapes().values()}
    sizes = batching.allowed_sizes or range(1, batching.max_size + 1)
    count = bisect.bisect_right(sizes, min(batches, default=0))
    if len(batches) != 1 or not count:
        return case
    return case._replace(
        given={key: array[: sizes[count - 1]] for key, array in case.given.items()},
        shapes={key: (sizes[count - 1], *dims[1:]) for key, dims in case.shapes.items()},
    )


def _refusal(shapes: Mapping[str, Sequence[int]]) -> str | None:
    """Why no request can have these shapes. Any server may batch, since its command line turns that on."""
    if not shapes or not all(shapes.values()):
        return "a server that batches refuses a scalar input, or none at all"
    if sum(map(math.prod, shapes.values())) * _MOST_BYTES_PER_NUMBER > limits.MESSAGE_BYTES:
        return "the request could pass protobuf's size limit"
    return None


def _input_types(signature: SignatureDef) -> Mapping[str, object]:
    return {key: (info.dtype, info.tensor_shape) for key, info in signature.inputs.items()}
