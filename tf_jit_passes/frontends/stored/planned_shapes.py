"""The shapes that a saved plan was made for."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from tf_jit_passes.errors import InputError
from tf_jit_passes.models.examples import Dims, Examples, Padded, Ranges, ends, spell
from tf_jit_passes.models.profiles import MOST_SAMPLE_SHAPES
from tf_jit_passes.protos.saved_plan_pb2 import ShapeSet
from tf_jit_passes.tuning.plan_files import shape_set

_MOST_REQUESTS = 1_000_000


def to_sets(examples: Examples) -> list[ShapeSet]:
    """The samples' shapes, the most frequent first, and then the stated ones."""
    sampled = Counter(
        tuple(sorted((k, a.shape) for k, a in arrays.items())) for _, arrays in examples.samples
    )
    stated = [tuple(sorted(shapes.items())) for shapes in examples.stated]
    if not examples.ranges and (examples.padded is Padded.NOTHING or len(sampled) < 2):
        frequent = (shapes for shapes, _ in sampled.most_common(MOST_SAMPLE_SHAPES))
        return [shape_set(dict(shapes)) for shapes in dict.fromkeys([*frequent, *stated])]
    sets = [shape_set(dict(shapes), requests=count) for shapes, count in sampled.most_common()]
    sets += [shape_set(dict(shapes)) for shapes in stated]
    for case in examples.ranges:
        bounds = {name: ends(spans) for name, spans in sorted(case.items())}
        inputs = [
            ShapeSet.Input(name=name, least=least, sizes=most) for name, (least, most) in bounds.items()
        ]
        sets.append(ShapeSet(inputs=inputs))
    return sets


def replayed(examples: Examples, planned: Sequence[ShapeSet]) -> Examples:
    """Raises `InputError` if the examples have other shapes than the plan."""
    ranged = [own for own in planned if any(item.least for item in own.inputs)]
    counted = [own for own in planned if own.requests]
    if sum(own.requests for own in counted) > _MOST_REQUESTS or not all(map(_is_whole, ranged)):
        raise InputError("the plan is damaged: its shapes cannot be those of any requests")
    if not (ranged or counted):
        examples = dataclasses.replace(examples, padded=Padded.NOTHING)
    if given := to_sets(examples):
        if _sizes(given) == _sizes(planned):
            return examples
        raise InputError(
            f"the plan was made for {_spell(planned)}, not {_spell(given)}; "
            "leave out --samples and --shape, or tune again"
        )
    return dataclasses.replace(
        examples,
        stated=[_shapes(own) for own in planned if not own.requests and own not in ranged],
        ranges=list(map(_ranges, ranged)),
        recorded=[_shapes(own) for own in counted for _ in range(own.requests)],
    )


def _is_whole(own: ShapeSet) -> bool:
    return all(len(i.least) == len(i.sizes) for i in own.inputs) and all(map(all, _ranges(own).values()))


def _shapes(own: ShapeSet) -> dict[str, Dims]:
    return {item.name: tuple(item.sizes) for item in own.inputs}


def _ranges(own: ShapeSet) -> dict[str, Ranges]:
    return {
        item.name: tuple(range(a, b + 1) for a, b in zip(item.least or item.sizes, item.sizes, strict=True))
        for item in own.inputs
    }


def _sizes(sets: Sequence[ShapeSet]) -> set[tuple[str, ...]]:
    """The shapes without their inputs' names, since Keras numbers its inputs anew in each export."""
    return {tuple(sorted(map(spell, _ranges(own).values()))) for own in sets}


def _spell(sets: Sequence[ShapeSet]) -> str:
    spelled = (" ".join(f"{key}={spell(spans)}" for key, spans in _ranges(own).items()) for own in sets)
    return " and ".join(spelled)[:200] or "guessed shapes"
