"""Says in the report which shapes run compiled code."""

import itertools
from collections.abc import Sequence

from tf_jit_passes.frontends.stored.meta_graph import Optimized
from tf_jit_passes.models.examples import ends, spell
from tf_jit_passes.protos.report_pb2 import Report


def report_shapes(report: Report, results: Sequence[Optimized]) -> None:
    """`results` has an item for each tag set."""
    options = report.options
    compiles_any_guess = options.any_shape or not options.cost_model
    guesses = {
        item.keys[0]: (dims, item.node in result.profiles.unsized and not compiles_any_guess)
        for result in results
        for item, dims in result.profiles.guesses.items()
    }
    for key, (dims, is_unsized) in guesses.items():
        report.guesses.add(input=key, shape=dims, is_compiled=False if is_unsized else None)
    ranges = {item.keys[0]: own for result in results for item, own in result.profiles.ranges.items()}
    for key, (least, most) in ((key, ends(own)) for key, own in ranges.items()):
        report.ranges.add(input=key, least=least, most=most)
    report.shapes_without_gain.extend(dict.fromkeys(text for r in results for text in _without_gain(r)))
    if compiled := list(map(all, zip(*map(_compiled_samples, results), strict=True))):
        report.samples_compiled_share = sum(compiled) / len(compiled) if report.cluster_count else 0.0


def _compiled_samples(result: Optimized) -> list[bool]:
    profiles, record = result.profiles, result.run.record
    return [
        place is not None
        and place not in record.uncompiled_profiles
        and not any(routes.refuses(sizes or {}) for routes in record.routes)
        for place, sizes in itertools.zip_longest(profiles.of_sample, profiles.sizes_of_sample)
    ]


def _without_gain(result: Optimized) -> list[str]:
    """Only the inputs that tell the shapes apart are named."""
    profiles = result.profiles
    columns = zip(profiles.inputs, zip(*profiles.shapes, strict=True), strict=True)
    varying = {item.keys[0]: column for item, column in columns if len(set(column)) > 1}
    return [
        " ".join(f"{key}={spell(column[position])}" for key, column in varying.items())
        for position in sorted(result.run.record.uncompiled_profiles)
        if varying and position < len(profiles.shapes)
    ]
