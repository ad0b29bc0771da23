"""What the passes ask of the compiler that runs a cluster."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tf_jit_passes.analysis import Facts
from tf_jit_passes.analysis.estimates import FormEstimate
from tf_jit_passes.graph import Graph, Node, Spec, Tensor
from tf_jit_passes.passes.core.choices import Kernel
from tf_jit_passes.passes.core.plan import Objection
from tf_jit_passes.protos.plan_pb2 import Rewrite

if TYPE_CHECKING:
    from tf_jit_passes.passes.core.outline import Outline


class Compiled(NamedTuple):
    """The function that stands for a cluster's nodes."""

    function: str
    # Then a last result says whether the others can be trusted.
    is_checked: bool
    # The original ops must run until these variables are initialized.
    maybe_unset: Sequence[Tensor] = ()
    # What only this function has, and the original ops do not.
    rewrites: Sequence[Rewrite] = ()


class Backend(Protocol):
    """It serves one graph, and is made anew when that changes."""

    def objection(self, spec: Spec, device_kind: str) -> Objection | None:
        """Why it cannot run such an op on a device of this type, whatever the shapes."""

    def estimate(self, node: Node, facts: Facts) -> FormEstimate | None:
        """For a node that it runs in a form of its own. The cost table covers the others."""

    def forms_of(self, spec: Spec, shapes: Sequence[tuple[int, ...]]) -> dict[str, tuple[float, Kernel]]:
        """Each way in which it can run a product with constant weights, with its estimated microseconds.

        `shapes` are those of the inputs and then of the result.
        """

    def prepare(self) -> None:
        """Adds to the graph what its forms will read, once the clusters are final."""

    def emit(self, outline: "Outline") -> Compiled:
        """Adds a cluster's function to the library. It may add outputs to the outline."""

    @staticmethod
    def reopen(body: Graph) -> Graph:
        """Edits a copy of an emitted function, so that TensorFlow's own kernels can run it."""
