"""What a pass is given besides its graph."""

from collections.abc import Sequence
from functools import cached_property

from tf_jit_passes.analysis import Facts, Interface, move_to_host, names_gpu, placement, requested_device
from tf_jit_passes.analysis.estimates import Estimates
from tf_jit_passes.analysis.usage import GraphFacts, Usage
from tf_jit_passes.graph import Graph, Node
from tf_jit_passes.passes.core.backend import Backend
from tf_jit_passes.passes.core.choices import OFF, ON, Kernels
from tf_jit_passes.passes.core.hooks import Cause, Declined
from tf_jit_passes.passes.core.plan import GraphPlan
from tf_jit_passes.passes.core.run import Run
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.protos.plan_pb2 import Rewrite


class Context:
    def __init__(self, run: Run, graph: Graph, usage: Usage) -> None:
        self.run, self.graph, self.usage = run, graph, usage
        self.plan = GraphPlan()
        self.facts = GraphFacts(graph, usage, run.analyses)
        self._placed = set(graph)
        # Whether `lower_precision` has marked products, in the graph or in its functions.
        self.has_narrow_weights = False

    @property
    def options(self) -> Options:
        return self.run.options

    @property
    def interface(self) -> Interface:
        return self.usage.interface

    @property
    def order(self) -> list[Node]:
        return self.facts.order

    @property
    def static(self) -> Facts:
        return self.facts.static

    @property
    def expected(self) -> list[Facts]:
        return self.facts.expected

    @property
    def admitted(self) -> Sequence[Facts]:
        """A cluster runs only on shapes that one of these describes."""
        return self.expected if self.usage.guarded and not self.options.any_shape else [self.static]

    @property
    def is_bounded(self) -> bool:
        """Whether clusters are to serve all sizes up to the expected ones."""
        is_guarded = self.usage.guarded and not self.options.any_shape
        return is_guarded and any(any(names) for names in self.usage.axes.values())

    @cached_property
    def backend(self) -> Backend:
        return self.run.backend(self)

    @cached_property
    def estimates(self) -> list[Estimates]:
        return [Estimates(facts, not self.options.relaxed, self.backend.estimate) for facts in self.expected]

    @cached_property
    def default_kind(self) -> str:
        """Where unpinned nodes run. A graph that names a GPU has one, and TensorFlow then prefers it."""
        if placement(self.usage.caller_device, "").kind:
            return self.usage.caller_kind
        if not self.options.HasField("device") and any(names_gpu(node.device) for node in self.graph):
            return "GPU"
        return self.usage.caller_kind or self.options.device.upper()

    def graph_changed(self) -> None:
        if self.run.spans_devices or self.usage.caller_device:
            move_to_host((node for node in self.graph if node not in self._placed), self.usage.caller_device)
            self._placed.update(self.graph)
        self.facts = GraphFacts(self.graph, self.usage, self.run.analyses)
        for name in ("backend", "estimates", "default_kind"):
            self.__dict__.pop(name, None)

    def is_on_gpu(self, node: Node) -> bool:
        """A member of a cluster runs where the cluster does."""
        cluster = self.plan.cluster_of.get(node)
        if cluster:
            return cluster.placement.is_gpu
        return placement(requested_device(node, self.graph), self.default_kind).is_gpu

    def must_keep(self, function: str) -> bool:
        """Whether a gradient is tied to the function as it stands."""
        library = self.graph.library
        return function in library.with_gradient or (
            self.usage.differentiable and function in library.closed_over
        )

    def choose(
        self, kind: str, detail: str, options: Sequence[str], stake: float, kernels: Kernels | None = None
    ) -> str:
        """One of `options`: the first, unless a tuner or a plan says otherwise. `stake` is in µs."""
        return self.run.choices.pick(kind, detail, options, stake * self.usage.weight, kernels)

    def permits(
        self,
        kind: str,
        detail: str,
        nodes: Sequence[Node],
        stake: float,
        pays: bool = True,
        record: list[Rewrite] | None = None,
    ) -> bool:
        """Whether to make a legal rewrite. A yes takes fuel and is recorded, and a no is explained.

        `detail` is equal for repeated blocks, which are then decided together. `pays` is the estimate.
        """
        if self.choose(kind, detail, (ON, OFF) if pays else (OFF, ON), stake) == ON:
            return self.record_rewrite(kind, detail, nodes, record)
        self.run.hooks.declined(Declined(kind, nodes, Cause.TIMING if pays else Cause.ESTIMATE, detail))
        return False

    def record_rewrite(
        self, kind: str, detail: str, nodes: Sequence[Node], record: list[Rewrite] | None = None
    ) -> bool:
        """Spend fuel on a rewrite of these nodes. False when there is none left.

        It is listed in the plan, or in `record` if that is given.
        """
        if not self.run.fuel.spend(f"{kind} of", nodes[0]):
            return False
        rewrite = Rewrite(kind=kind, detail=detail, graph=self.graph.name, nodes=[n.name for n in nodes])
        (self.run.record.plan.rewrites if record is None else record).append(rewrite)
        return True
