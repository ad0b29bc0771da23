"""What the traces of one function share: its settings, and the compilations that it has left."""

from tf_jit_passes.frontends.compile_limits import MOST_BUCKETS, MOST_SHAPES, OFTEN
from tf_jit_passes.frontends.hook.tune import Decisions
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.tf_internals.concrete_functions import Shapes


class Budget:
    def __init__(self, settings: Settings, takes_over: bool) -> None:
        self.settings = settings
        # Whether `jit_compile` functions inside it are split like the rest, and not compiled whole.
        self.takes_over = takes_over
        # One entry for each compilation granted for exact shapes.
        self.shapes: list[Shapes] = []
        self.decisions = Decisions(settings)
        self._buckets_left = MOST_BUCKETS

    def decides_like(self, other: "Budget") -> bool:
        ours, theirs = self.settings, other.settings
        return (ours.options, ours.passes, self.takes_over) == (
            theirs.options,
            theirs.passes,
            other.takes_over,
        )

    def spend(self, shapes: Shapes, calls: int) -> bool:
        """Whether to compile for shapes that have been met this many times."""
        granted = not self.shapes or (calls >= OFTEN and len(self.shapes) < MOST_SHAPES)
        if granted:
            self.shapes.append(shapes)
        return granted or self.settings.options.any_shape

    def spend_on_bucket(self, calls: int) -> bool:
        granted = calls >= OFTEN and self._buckets_left > 0
        self._buckets_left -= granted
        return granted

    def is_open_to_racing(self) -> bool:
        """Not where the program has asked for XLA or for its meaning, which the original would take back."""
        settings = self.settings
        return settings.races() and not (settings.insists_on() or settings.options.relaxed or self.takes_over)
