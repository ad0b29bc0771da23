"""Sends one trace of a `tf.function` through the pipeline."""

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import DT_RESOURCE

from tf_jit_passes.analysis import EntryPoint, Fact, Facts, Interface, Usage, is_compiled_call
from tf_jit_passes.analysis.devices import FIRST_CPU
from tf_jit_passes.analysis.fingerprint import digest, fingerprint
from tf_jit_passes.analysis.hazards import fails_unread
from tf_jit_passes.frontends.exchange import (
    add_exchange,
    can_exchange,
    exchanged_name,
    forget_exchanges,
    names_resources,
)
from tf_jit_passes.frontends.hook.ranges import Bucket
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.graph import Graph, Library, stable_number, write_function
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.core import Context, Question
from tf_jit_passes.passes.outside.computations import is_compiled_whole, release_all
from tf_jit_passes.passes.pipeline import run_pipeline
from tf_jit_passes.passes.prepare.xla_only import keep_compiled, needs_xla, training_needs_xla
from tf_jit_passes.passes.summarize import summarize
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.protos.report_pb2 import Report
from tf_jit_passes.tf_internals.concrete_functions import (
    Argument,
    Runnable,
    Shapes,
    Traced,
    is_deterministic,
    scoped_device,
)
from tf_jit_passes.verification.safety import is_seeded

# Rewriting is pure Python, so threads would gain nothing from doing it side by side.
rewriting = threading.RLock()
# Nothing is compiled for this type of device, so the ops on a variable that may be anywhere stay out.
_ANYWHERE = "/device:UNKNOWN:0"
_GRADIENT = "_gradient_op_type"


class Specialization(NamedTuple):
    """What one version of a trace is made for."""

    # The arguments' shapes to compile for. Empty where the trace leaves no size open.
    shapes: tuple[Shapes, ...] = ()
    # It is called with those shapes only, so it needs no guards.
    exact: bool = False
    # It may be saved, and must then still have its gradient.
    portable: bool = False
    # With one, it is called with all that the bucket holds, and with nothing else.
    bucket: Bucket | None = None


class Version(NamedTuple):
    runnable: Runnable
    report: Report


class Draft(NamedTuple):
    """A version that TensorFlow does not know yet."""

    definition: FunctionDef
    # The new functions that it calls.
    helpers: Sequence[FunctionDef]
    library: Library
    report: Report
    questions: Sequence[Question] = ()


class Rewriter:
    def __init__(self, traced: Traced, takes_over: bool) -> None:
        self.traced, self._takes_over = traced, takes_over

    @property
    def name(self) -> str:
        return self.traced.name.removeprefix("__inference_").rpartition("_")[0]

    def describe(self, specialization: Specialization, shapes: Shapes) -> str:
        exact = "; ".join(",".join(map(str, sizes or ())) for sizes in shapes)
        return f"{self.name}({specialization.bucket or exact})"

    def warn(self, what: str, error: Exception) -> None:
        where = " ".join(getattr(error, "__notes__", ()))
        warnings.warn(
            f"{self.traced.name} {what} failed: {error!r} {where}".rstrip(), RuntimeWarning, stacklevel=1
        )

    @cached_property
    def fingerprint(self) -> str:
        body = Library(self.traced.library(), producer=self.traced.producer).body(self.traced.name)
        variables = sorted(repr(argument.items) for argument in self.traced.arguments() if argument.items)
        return digest([body and fingerprint(body), *variables])

    def may_stay_untouched(self, options: Options) -> bool:
        """Not if it has a compiled call that must be opened, for --no-xla or for outside compilation."""
        functions = self.traced.library().function
        notes = {key for function in functions for node in function.node_def for key in node.attr}
        is_compiled = any(map(is_compiled_whole, functions))
        return not (is_compiled and (not options.xla or attributes.OUTSIDE_COMPILATION in notes))

    def obstacle_to_racing(self, specialization: Specialization, settings: Settings) -> str:
        """Why the original trace cannot take over from a version in the middle of a run. Or ""."""
        ops = {node.op for function in self.traced.library().function for node in function.node_def}
        if is_deterministic():
            return "op determinism is on, and timing must not decide how results are rounded"
        if any(op.startswith("Collective") for op in ops):
            return "it has collectives, and all workers must run the same graph"
        library, settings = (
            Library(self.traced.library(), producer=self.traced.producer),
            _for_this_machine(settings),
        )
        facts = self._context(library.editable_body(self.traced.name), specialization, settings).static
        if not self.may_stay_untouched(settings.options) or _needs_xla(facts, settings.options.device):
            return "it cannot run as it was traced"
        return ""

    @cached_property
    def declared(self) -> Shapes:
        """The shapes of the arguments that callers give."""
        return tuple(argument.shape for argument in self.traced.arguments() if not argument.is_captured)

    @cached_property
    def has_private_state(self) -> bool:
        """Whether some kernel keeps state to itself, which a new version would start afresh."""
        functions = self.traced.library().function
        return any(_keeps_state(node) for function in functions for node in function.node_def)

    @cached_property
    def has_control_flow(self) -> bool:
        ops = {node.op for function in self.traced.library().function for node in function.node_def}
        return not ops.isdisjoint(kinds.LOOPS | kinds.CONDITIONALS)

    @cached_property
    def needs_open_shapes(self) -> bool:
        """With exact shapes, Grappler would drop an op whose shape alone is read, and its error with it."""
        library = Library(self.traced.library(), producer=self.traced.producer)
        return any(fails_unread(body) for name in library.functions if (body := library.body(name)))

    def original(self, settings: Settings) -> Draft:
        library = Library(self.traced.library(), producer=self.traced.producer)
        report = summarize([settings.start(Library())], set())
        return Draft(library.functions[self.traced.name], (), library, report)

    def register(self, draft: Draft) -> Version:
        if draft.definition.signature.name == self.traced.name:
            return Version(self.traced.original, draft.report)
        return Version(
            self.traced.register(draft.definition, draft.helpers, exchanged_name(draft.definition)),
            draft.report,
        )

    def draft(self, specialization: Specialization, settings: Settings) -> Draft:
        traced = self.traced
        library = Library(forget_exchanges(traced.library()), producer=traced.producer)
        given, kept = set(library.functions), set[str]()
        own = library.functions[traced.name]
        stays_whole = is_compiled_whole(own) and not self._takes_over
        if (
            settings.untouched
            or stays_whole
            or "_implements" in own.attr
            or library.body(traced.name) is None
        ):
            return self.original(settings)
        # No pass may copy a function with state of its own: equal copies would get one name and share it.
        library.with_gradient.update(
            name
            for name in _holders(library, _keeps_state)
            if attributes.NO_INLINE in library.functions[name].attr
            and not (self._takes_over and is_compiled_whole(library.functions[name]))
        )
        body = library.editable_body(traced.name)
        settings = _for_this_machine(settings)
        if self._takes_over and settings.options.device == "cpu":
            facts = self._context(library.editable_body(traced.name), specialization, settings).static
            kept = keep_compiled(body, facts, training_needs_xla if settings.options.xla else needs_xla)
            library.with_gradient.update(kept)  # No pass opens these.
        is_exchanged = specialization.portable and self._can_exchange(library, settings.options)
        if specialization.portable and not (is_exchanged or self._takes_over):
            settings = settings.without_clustering()
        differentiated = write_function(body) if kept else own
        context = self._context(
            body, specialization._replace(portable=False) if is_exchanged else specialization, settings
        )
        released = self._takes_over and release_all(body, context.must_keep)
        worthwhile = run_pipeline(context) or released or kept
        options = context.options
        report = summarize([context.run], {options.device} if context.run.record.plan.clusters else set())
        questions = list(context.run.choices.asked.values())
        if not worthwhile:
            return self.original(settings)._replace(report=report, questions=questions)
        definition = write_function(body)
        if is_exchanged:
            definition = add_exchange(context.run, differentiated, library.define(traced.name, definition))
        # The trace's own name stays in it: functions with equal names share their kernels' state.
        definition.signature.name += f"_{stable_number(definition.SerializeToString(deterministic=True))}"
        called = library.reachable(library.names_in(definition.node_def))
        helpers = [function for name, function in called.items() if name not in given]
        return Draft(definition, helpers, library, report, questions)

    def _can_exchange(self, library: Library, options: Options) -> bool:
        nodes = (node for function in library.functions.values() for node in function.node_def)
        is_separate = not names_resources(nodes)
        return is_separate and can_exchange(library, self.traced.name) and self.may_stay_untouched(options)

    def _context(self, body: Graph, specialization: Specialization, settings: Settings) -> Context:
        known = {
            node.name: _fact(node.name, argument, settings.options.device)
            for node, argument in zip(body.args, self.traced.arguments(), strict=True)
        }
        profiles = [
            {
                node.name: known[node.name]._replace(shape=shape)
                for node, shape in zip(body.args, shapes, strict=False)
                if node[0].dtype != DT_RESOURCE
            }
            for shapes in specialization.shapes
        ]
        if specialization.exact:
            known.update(profiles.pop())
        bucket, axes = specialization.bucket, {}
        for node, dims, names in zip(body.args, *bucket, strict=False) if bucket else ():
            if node[0].dtype != DT_RESOURCE:
                fixed = tuple(-1 if name else size for size, name in zip(dims, names, strict=True))
                known[node.name], axes[node.name] = Fact(fixed), names
        usage = Usage(
            self._custom_gradient_interface(body) if specialization.portable else Interface(),
            known=known,
            profiles=profiles or [{}],
            axes=axes,
            least_sizes=bucket.least_sizes() if bucket else {},
            differentiable=specialization.portable,
        )
        return Context(settings.start(body.library), body, usage)

    def _custom_gradient_interface(self, body: Graph) -> Interface:
        """A saved custom gradient finds its node, and the tensors that it closes over, by name."""
        library = body.library
        holders = library.closed_over = _holders(library, _has_custom_gradient)
        own = [node.name for node in library.functions[body.name].node_def if _has_custom_gradient(node)]
        callers = [node for node in body if holders.intersection(library.callees(node.spec))]
        needed = {tensor.node.name for node in callers for tensor in node.inputs}
        needed.update(name for name in self.traced.gradient_captures(own) if name in body.nodes)
        return Interface([EntryPoint(tuple(sorted(needed)))], pinned={*own, *(node.name for node in callers)})


def _needs_xla(facts: Facts, device: str) -> bool:
    """Whether an op outside the user's compiled calls has no kernel in TensorFlow."""
    inner = (body for node, bodies in facts.bodies.items() if not is_compiled_call(node) for body in bodies)
    own = any(needs_xla(node, facts, device) for node in facts.graph)
    return own or any(_needs_xla(body, device) for body in inner)


def _keeps_state(node: NodeDef) -> bool:
    """A seeded random op, or a queue or table that is not shared by name."""
    attrs = node.attr
    return is_seeded(node) or ("shared_name" in attrs and not attrs["shared_name"].s)


def _has_custom_gradient(node: NodeDef) -> bool:
    return _GRADIENT in node.attr and b"PartitionedCall" not in node.attr[_GRADIENT].s


def _holders(library: Library, matches: Callable[[NodeDef], bool]) -> set[str]:
    """The functions that have such a node, or call one that has."""
    direct = {name for name, function in library.functions.items() if any(map(matches, function.node_def))}
    return {name for name in library.functions if direct and direct.intersection(library.reachable([name]))}


def _for_this_machine(settings: Settings) -> Settings:
    """Unless the user chose a device, decide for the one that TensorFlow will pick."""
    on_cpu = "CPU" in scoped_device() or not tf.config.list_logical_devices("GPU")
    return settings if on_cpu or settings.options.HasField("device") else settings.with_options(device="gpu")


def _fact(name: str, argument: Argument, default_device: str) -> Fact:
    if argument.dtype != DT_RESOURCE:
        return Fact(argument.shape)
    device = argument.device or (_ANYWHERE if len(tf.config.list_logical_devices()) > 1 else "")
    if device == FIRST_CPU and default_device == "cpu":
        device = ""  # That is the default, and a saved function should name no machine.
    # A variable that the caller passes may also be a captured one.
    return Fact((), items=argument.items, origin=name if argument.is_captured else None, device=device)


def guessed(declared: Sequence[tuple[int, ...] | None]) -> Shapes:
    """With nothing to go by, each open size is taken to be 1."""
    return tuple(shape and tuple(abs(size) for size in shape) for shape in declared)
