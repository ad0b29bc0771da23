"""The final decisions of a run, which become its plan and its report."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tf_jit_passes.analysis.padding.routes import Routes
from tf_jit_passes.graph import Node
from tf_jit_passes.ops import kinds
from tf_jit_passes.passes.core.backend import Compiled
from tf_jit_passes.passes.core.plan import Cluster
from tf_jit_passes.protos.plan_pb2 import Plan, Reason

if TYPE_CHECKING:
    from tf_jit_passes.passes.core.context import Context
    from tf_jit_passes.passes.core.outline import Outline


@dataclasses.dataclass
class Record:
    plan: Plan = dataclasses.field(default_factory=lambda: Plan(format_version=Plan().format_version))
    # The estimated time that is compiled, and that which stays out for each reason and op.
    compiled_work: float = 0.0
    left_out_work: dict[tuple[Reason, str], float] = dataclasses.field(default_factory=dict)
    left_out_count: Counter[Reason] = dataclasses.field(default_factory=Counter)
    # Whether some graph held clusters of ours.
    already_optimized: bool = False
    # Positions in the list of expected shapes that some cluster's guard does not admit.
    uncompiled_profiles: set[int] = dataclasses.field(default_factory=set)
    # Those of each padded cluster.
    routes: list[Routes] = dataclasses.field(default_factory=list)
    # Why `pad_batch` could not be applied to a cluster, by its name.
    unpadded: dict[str, str] = dataclasses.field(default_factory=dict)

    def add_cluster(
        self,
        context: "Context",
        cluster: Cluster,
        outline: "Outline",
        compiled: Compiled,
        shapes: Sequence[str] = (),
    ) -> None:
        estimates, weight = context.estimates[cluster.profiles[0]], context.usage.weight
        hazardous = [node.name for node in outline.hazardous]
        self.plan.clusters.add(
            name=compiled.function,
            graph=context.graph.name,
            nodes=[node.name for node in outline.nodes],
            device=cluster.placement.name or cluster.placement.kind,
            shapes=shapes,
            estimated_plain_microseconds=sum(map(estimates.plain, outline.nodes)),
            estimated_compiled_microseconds=estimates.compiled(cluster.nodes, outline.outputs),
            checked_nodes=hazardous if compiled.is_checked else (),
            relaxed_nodes=() if compiled.is_checked else hazardous,
            pads_batch=cluster.pads_batch,
            has_loop=any(node.op in kinds.LOOPS for node in outline.nodes),
        )
        self.plan.rewrites.extend(compiled.rewrites)
        if weight:
            self.compiled_work += weight * sum(map(context.estimates[0].plain, outline.nodes))
            self.uncompiled_profiles.update(set(range(len(context.usage.profiles))) - set(cluster.profiles))

    def add_left_out(self, context: "Context", opened: set[Node]) -> None:
        """`opened` are the calls and loops whose bodies account for their own work."""
        graph, estimates, weight = context.graph, context.estimates[0], context.usage.weight
        boundary = graph.boundary()
        for node in graph:
            objection = context.plan.left_out.get(node)
            if objection is None or node in boundary:
                continue
            time = 0 if node in opened or objection.reason == Reason.RUNS_ONCE else estimates.plain(node)
            self.plan.left_out.add(
                graph=graph.name,
                node=node.name,
                op=node.op,
                reason=objection.reason,
                detail=objection.detail,
                estimated_microseconds=time,
            )
            if weight:
                key = (objection.reason, node.op)
                self.left_out_work[key] = self.left_out_work.get(key, 0) + weight * time
                self.left_out_count[objection.reason] += 1
