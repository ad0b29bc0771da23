"""The inputs with which one signature is verified, timed and warmed up."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow as tf

from tf_jit_passes.analysis.padding.buckets import Shapes
from tf_jit_passes.models.examples import Dims, Examples, Input
from tf_jit_passes.models.profiles import Profiles, complete
from tf_jit_passes.verification.comparison import Case


class Cases:
    """`items` are the signature's inputs by key. A sample is used where one has the wanted shapes."""

    def __init__(self, items: Mapping[str, Input], examples: Examples, profiles: Profiles) -> None:
        self._items, self._profiles = items, profiles
        named = examples.keys()
        self._rankless = frozenset(
            key for key, item in items.items() if item.shape is None and named.isdisjoint(item.keys)
        )
        self._sampled: list[Case] = []
        self._by_shapes: dict[Shapes, Case] = {}
        for source, arrays in examples.samples:
            found = {key: examples.sample_for(item, arrays) for key, item in items.items() if item.dtype}
            if given := {key: _cast(a, items[key].dtype) for key, a in found.items() if a is not None}:
                own = self._own(complete(profiles.inputs, examples.shapes_of(arrays, profiles.inputs)))
                rest = {key: dims for key, dims in zip(items, own, strict=True) if key not in given}
                self._sampled.append(Case(given, rest, self._rankless, source=source))
                self._by_shapes.setdefault(own, self._sampled[-1])

    def to_verify(self) -> list[Case]:
        """Every sample, all that is compiled, and sizes that get padded."""
        profiles = self._profiles
        wanted = [*profiles.shapes, *profiles.mix, *profiles.padded]
        if profiles.unsized:  # A model that rejects the guessed length may take a length of 1.
            given = zip(profiles.inputs, profiles.shapes[0], strict=True)
            sized = {item.node: dims for item, dims in given if item.node not in profiles.unsized}
            wanted.append(complete(profiles.inputs, sized, length=1))
        return self._sampled + [case for case in self._one_for_each(wanted) if not case.given]

    def to_compile(self) -> list[Case]:
        return self._one_for_each(self._profiles.shapes)

    def to_compile_by_samples(self) -> list[Case]:
        """For a model that rejects made-up inputs. No sample may have a bucket's own sizes."""
        others = list(self._by_shapes.values()) if self._profiles.axes else []
        spread = others[:: max(len(others) // (2 * len(self._profiles.shapes)), 1)]
        return [case for case in self.to_compile() if not (spread and case.given)] + spread

    def to_time(self) -> list[Case]:
        shares: dict[Shapes, float] = defaultdict(float)
        for shapes, share in self._profiles.mix.items():
            shares[self._own(shapes)] += share
        return [self._case(own)._replace(share=share) for own, share in shares.items()] or self.to_compile()

    def _one_for_each(self, wanted: Iterable[Shapes]) -> list[Case]:
        return list(map(self._case, dict.fromkeys(map(self._own, wanted))))

    def _case(self, own: Shapes) -> Case:
        return self._by_shapes.get(own) or Case({}, dict(zip(self._items, own, strict=True)), self._rankless)

    def _own(self, shapes: Shapes) -> Shapes:
        """Of this signature's inputs, from those of the whole model's."""
        given: dict[str, Dims] = {i.node: dims for i, dims in zip(self._profiles.inputs, shapes, strict=True)}
        return complete(list(self._items.values()), given)


def _cast(array: np.ndarray, dtype: int) -> np.ndarray:
    return np.asarray(array, tf.as_dtype(dtype).as_numpy_dtype)
