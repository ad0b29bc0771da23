"""Whether a node may be compiled at all, whatever its neighbours."""

from tensorflow.core.framework.types_pb2 import DT_INT32, DT_RESOURCE, DT_STRING

from tf_jit_passes.analysis import Facts, View, hazard_in_context, is_compiled_call, is_complete
from tf_jit_passes.analysis.devices import BACKENDS, Placement, placement, requested_device, share
from tf_jit_passes.analysis.loop_length import why_interruptible
from tf_jit_passes.analysis.resources import VariableUses, handles
from tf_jit_passes.graph import Node, is_weights
from tf_jit_passes.ops import attributes, kinds
from tf_jit_passes.passes.core import Context, Feature, Objection
from tf_jit_passes.protos.plan_pb2 import Reason

# Hazards that `relaxed` does not accept, since XLA has no meaning to offer.
_FIRM_HAZARDS = {"unswept": Reason.UNSWEPT, "unsupported": Reason.NO_KERNEL}

_LOOSE_END = Objection(Reason.CHANGES_MEANING, "nothing waits for it, so TensorFlow may never run it")

_NO_STRINGS = Objection(Reason.NO_KERNEL, "XLA has no strings")
_LOOP_START = Objection(Reason.CONTROL_FLOW, "it starts the body of a loop, and must not wait for a cluster")
_NO_VARIABLE = Objection(Reason.DATA_DEPENDENT_SHAPE, "it uses a resource that is no variable of fixed shape")
_BY_NOTE = {
    attributes.ENCAPSULATED: Objection(Reason.ALREADY_COMPILED, "it is a cluster already"),
    attributes.OUTSIDE_COMPILATION: Objection(Reason.OUTSIDE_COMPILATION, "it is marked to run on the host"),
    attributes.COMPILE_ID: Objection(Reason.ALREADY_COMPILED, "it belongs to an XLA computation of its own"),
    "_scoped_allocator": Objection(Reason.USER_CHOICE, "its buffer comes from a scoped allocator"),
    "_forward_from": Objection(Reason.USER_CHOICE, "it must reuse the buffer of an input"),
}
_NO_SIZES = Objection(
    Reason.DATA_DEPENDENT_SHAPE, "an input's sizes were not given, and no call would match a guess"
)


class Candidates:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._options = context.options
        self._default_kind = context.default_kind
        self._interface = context.graph.boundary()
        # Only an encapsulated cluster can fall back on the original ops, and that has no second derivative.
        self._can_check = context.run.has(Feature.WRITTEN_CLUSTERS) and not context.usage.differentiable
        self._has_effects = any(map(context.run.effects, {node.spec for node in context.graph}))
        self._of_body: dict[tuple[object, ...], Objection | None] = {}
        self._view = context.facts.view
        self._loose_ends = context.run.effects.loose_ends(context.graph)

    def placement(self, node: Node) -> Placement:
        name = requested_device(node, self._context.graph)
        if DT_RESOURCE not in node.spec.input_types:
            return placement(name, self._default_kind)
        # An op runs where its variable is, whatever it asks for.
        return placement(self._view.static[handles(node)[0]].device, self._default_kind, fixed=True)

    def objection(self, node: Node) -> Objection | None:
        """Why a node of the graph itself must stay out, or None."""
        if node in self._interface or node.op in kinds.ENDS or self._context.interface.is_fixed(node):
            return Objection(Reason.INTERFACE, "callers or other tools rely on the node itself")
        if node.op in kinds.CALLS and node.spec.functions[0] in self._context.usage.named_functions:
            return Objection(Reason.INTERFACE, "its function is optimized where it is, under its own name")
        if DT_RESOURCE in node.spec.output_types and node.op not in kinds.LOOPS:
            return Objection(Reason.INTERFACE, "it gives a resource handle")
        if node.op == "Const" and node.spec.output_types[0] == DT_STRING:
            return _NO_STRINGS
        if node in self._loose_ends:
            return _LOOSE_END
        if is_weights(node):
            return Objection(Reason.CONSTANT, "weights are passed in, and never copied")
        if not self._options.xla:
            return Objection(Reason.USER_CHOICE, "XLA is off")
        if not self._options.clustering and not self.is_requested(node):
            return Objection(Reason.USER_CHOICE, "clustering is off")
        if node.op in kinds.IDENTITIES and any(tensor.is_ref for tensor in node.inputs):
            return Objection(Reason.REF_VARIABLE, "its output shares a ref variable's buffer")
        if node.op == "Identity" and node.inputs[0].slot == 1 and _is_loop_switch(node.inputs[0].node):
            return _LOOP_START
        where = self.placement(node)
        objection = self._device_objection(node, where)
        objection = objection or self._objection(node, self._view, where, self._can_check)
        return objection or self._guess_objection(node) or self._padding_objection(node)

    def is_requested(self, node: Node) -> bool:
        return attributes.REQUESTED in node.notes or self._compile_flag(node) is True

    def _guess_objection(self, node: Node) -> Objection | None:
        if node not in self._context.facts.unsized or self.is_requested(node):
            return None
        if self._options.any_shape or not self._options.cost_model:
            return None
        facts = [*self._view.static.inputs(node), *self._view.static.outputs[node]]
        return None if all(fact.has_shape for fact in facts) else _NO_SIZES

    def _padding_objection(self, node: Node) -> Objection | None:
        context = self._context
        if not context.is_bounded or self.is_requested(node) or node in context.facts.loose.readers:
            return None
        obstacle = context.facts.survey.obstacles.get(node)
        return Objection(Reason.SHOWS_PADDING, obstacle) if obstacle else None

    def _compile_flag(self, node: Node) -> bool | None:
        flag = node.flag(attributes.COMPILE)
        if flag is None and node.op not in kinds.LOOPS and node.op not in kinds.CONDITIONALS:
            library = self._context.graph.library
            for name in library.callees(node.spec):
                if name in library.functions and attributes.COMPILE in library.functions[name].attr:
                    return bool(library.functions[name].attr[attributes.COMPILE].b)
        return flag

    def _device_objection(self, node: Node, where: Placement) -> Objection | None:
        if where.kind not in BACKENDS:
            return Objection(Reason.DEVICE, f"we do not compile for {where.kind} devices")
        if where.fixed:
            facts = [self._view.static[tensor] for tensor in handles(node)]
            names = [requested_device(node, self._context.graph), *(fact.device for fact in facts)]
            places = [placement(name, self._default_kind, fixed=True) for name in names if name]
            if any(share(where, other) is None for other in places):
                return Objection(Reason.DEVICE, "its variables may be on another device")
            if where.kind == "GPU" and any(fact.items and fact.items[0][0] == DT_INT32 for fact in facts):
                return Objection(Reason.DEVICE, "TensorFlow keeps int32 variables on the host")
        return None

    def _objection(self, node: Node, view: View, where: Placement, can_check: bool) -> Objection | None:
        """The rules that hold inside a function too."""
        for key in node.notes:
            if key in _BY_NOTE:
                return _BY_NOTE[key]
        if self._compile_flag(node) is False:
            return Objection(Reason.USER_CHOICE, "_XlaCompile is false")
        if node.op in kinds.FUNCTIONAL or node.op in view.static.graph.library.functions:
            objection = self._functional_objection(node, view, where, can_check)
        else:
            objection = self._context.backend.objection(node.spec, where.kind)
            objection = objection or self._meaning_objection(node, view.static, where, can_check)
        objection = objection or self._variable_objection(node, view.static)
        return objection or self._shape_objection(node, view) or self._length_objection(node, view)

    def _length_objection(self, node: Node, view: View) -> Objection | None:
        """It comes last, so that `chunk_loops` can tell when nothing else is in the way."""
        if node.op not in kinds.LOOPS or self._options.relaxed or self.is_requested(node):
            return None
        why = next(filter(None, (why_interruptible(node, facts) for facts in view.expected)), None)
        return Objection(Reason.CHANGES_MEANING, why) if why else None

    def _meaning_objection(
        self, node: Node, static: Facts, where: Placement, can_check: bool
    ) -> Objection | None:
        found = hazard_in_context(node, static)
        if found is None:
            return None
        if found.hazard in _FIRM_HAZARDS:
            return Objection(_FIRM_HAZARDS[found.hazard], found.detail)
        is_safe = can_check if found.condition else found.needs_gpu
        if self._options.relaxed or (is_safe and (where.is_gpu or not found.needs_gpu)):
            return None
        sized = found.hazard == "data_dependent_size"
        return Objection(Reason.DATA_DEPENDENT_SHAPE if sized else Reason.CHANGES_MEANING, found.detail)

    def _functional_objection(
        self, node: Node, view: View, where: Placement, can_check: bool
    ) -> Objection | None:
        if node not in view.static.bodies:
            return Objection(Reason.NO_KERNEL, "its function is recursive or holds an unknown op")
        if DT_STRING in node.spec.input_types or DT_STRING in node.spec.output_types:
            return _NO_STRINGS
        if self._has_effects and DT_RESOURCE in node.spec.input_types and _is_kept_call(node, view.static):
            # XLA inlines it all the same, and its use of a variable then no longer waits for its inputs.
            return Objection(Reason.CHANGES_MEANING, "XLA could reorder its reads and writes with others")
        if is_compiled_call(node):
            return None
        if self._context.usage.differentiable and (node.op in kinds.LOOPS or node.op in kinds.CONDITIONALS):
            return Objection(Reason.CONTROL_FLOW, "compiled control flow cannot be differentiated later")
        for body in view.bodies(node):
            if self._context.usage.differentiable and self._context.must_keep(body.static.graph.name):
                return Objection(Reason.USER_CHOICE, "a custom gradient is tied to its function")
            # A loop's condition has no result through which to report a failed check.
            is_condition = node.op in kinds.LOOPS and body.static.graph.name == node.spec["cond"].func.name
            if objection := self._body_objection(body, where, can_check and not is_condition):
                return objection
        return None

    def _body_objection(self, body: View, where: Placement, can_check: bool) -> Objection | None:
        key = (id(body.static), *map(id, body.expected), where, can_check)
        if key not in self._of_body:
            self._of_body[key] = self._first_objection(body, where, can_check)
        return self._of_body[key]

    def _first_objection(self, body: View, where: Placement, can_check: bool) -> Objection | None:
        loose_ends = self._context.run.effects.loose_ends(body.static.graph)
        for node in body.static.graph.inner_nodes():
            if node.device and share(where, placement(node.device, where.kind)) is None:
                objection: Objection | None = Objection(Reason.DEVICE, "it runs on another device")
            elif node in loose_ends:
                objection = _LOOSE_END
            else:
                objection = self._objection(node, body, where, can_check)
            if objection:
                return objection._replace(detail=f"{node.op} {node.name}: {objection.detail}")
        return None

    @staticmethod
    def _variable_objection(node: Node, static: Facts) -> Objection | None:
        if DT_RESOURCE not in node.spec.input_types or node.op in kinds.IDENTITIES:
            return None
        if not all(is_complete(static[tensor].item_shape) for tensor in handles(node)):
            return _NO_VARIABLE
        if VariableUses(node, static).is_ambiguous:
            return Objection(Reason.CHANGES_MEANING, "it may hold two handles to one variable")
        return None

    def _shape_objection(self, node: Node, view: View) -> Objection | None:
        faults = (self._shape_fault(node, view.static, facts) for facts in view.expected)
        return next((Objection(Reason.DATA_DEPENDENT_SHAPE, fault) for fault in faults if fault), None)

    def _shape_fault(self, node: Node, static: Facts, facts: Facts) -> str | None:
        inputs, outputs = facts.inputs(node), facts.outputs[node]
        if node.op == "AssignVariableOp" and inputs[1].shape != inputs[0].item_shape:
            return "it may change the shape of its variable"
        if node in facts.bodies and not all(fact.has_shape for fact in outputs):
            # Even without guards, XLA needs the branches, and the passes round a loop, to agree.
            return "the shape of a result may vary"
        unguarded = static.inputs(node) if self._options.any_shape else inputs
        if node.op in kinds.CONDITIONALS and not all(fact.has_shape for fact in unguarded):
            # XLA compiles every branch, and one that is not taken need not suit the shapes.
            return "a branch may not suit every shape"
        if outputs and outputs[0].shape is None and all(fact.has_shape for fact in inputs) and inputs:
            # XLA accepts some of what TensorFlow rejects, and aborts on some.
            return "its shape cannot be inferred from its inputs"
        # In a loop, XLA cannot take a window's position as a constant, and so needs its size.
        is_inner_window = node.op in kinds.WINDOW_POSITIONS and static.graph is not self._context.graph
        if is_inner_window and not outputs[0].has_shape and not inputs[1].has_value:
            return "the size of the slice may vary"
        if self._options.any_shape:
            return None
        loose = self._context.facts.loose
        if node not in loose.readers and not all(fact.has_shape for fact in (*inputs, *outputs[:1])):
            return "a shape does not follow from those of the inputs"
        movable = kinds.WINDOW_POSITIONS.get(node.op, ())
        constants = self._context.run.analyses.constants.positions(node)
        constants = tuple(i for i in constants if not loose.is_shape_value(node.inputs[i]))
        if not all(inputs[i].has_value or node.spec.input_names[i] in movable for i in constants):
            return "XLA would compile again for each value of an input"
        return None


def _is_kept_call(node: Node, static: Facts) -> bool:
    attrs = {**static.bodies[node][0].graph.function.attr, **node.notes}
    is_kept = attributes.is_true(attrs, *attributes.JIT_COMPILE)
    return is_kept and node.op not in kinds.LOOPS and node.op not in kinds.CONDITIONALS


def _is_loop_switch(node: Node) -> bool:
    return node.op in kinds.SWITCHES and node.inputs[1].node.op == "LoopCond"
