"""Whether a product is faster in a narrow format than in the best of its float32 forms."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_jit_passes.analysis import describe
from tf_jit_passes.graph import Spec
from tf_jit_passes.passes.core import Context, require
from tf_jit_passes.passes.core.choices import Kernel, Kernels
from tf_jit_passes.passes.precision import compiled
from tf_jit_passes.passes.precision.formats import FLOAT32, Format
from tf_jit_passes.passes.precision.kernels import PLAIN, kernels_for
from tf_jit_passes.passes.precision.products import Mark
from tf_jit_passes.passes.precision.uses import Use

# In estimated microseconds. A quicker op is lost in the time of a call.
_QUICKEST = 60
# What is estimated to take this many times as long as the best float32 form is not timed.
_HOPELESS = 1.6


def faster_kernel(context: Context, kind: str, use: Use, form: Format) -> str | None:
    """None if float32 wins. The question has an option for each kernel, and one for each float32 form."""
    spec, shapes = use.node.spec, shapes_of(use)
    rivals = {f"{FLOAT32} {name}": rival for name, rival in context.backend.forms_of(spec, shapes).items()}
    times = {name: time for name, (time, _) in rivals.items()}
    least = min(times.values())
    kernels = {name: kernel for name, (_, kernel) in rivals.items()}
    own = {f"{form.name} {name}": name for name in kernels_for(use.rows(), use.packing)}
    for option, name in own.items():
        mark = Mark(form, use.packing, name)
        times[option] = _estimate(use, mark)
        kernels[option] = Kernel(
            functools.partial(_among_neighbours, spec, mark), functools.partial(_inputs, shapes, form)
        )
    options = sorted(times, key=times.__getitem__)
    hopeful = {name: kernels[name] for name in options if times[name] < _HOPELESS * least}
    attrs = spec.node_def.SerializeToString(deterministic=True).hex()
    timed = Kernels(f"{attrs} {shapes}", hopeful) if least >= _QUICKEST and hopeful.keys() & own else None
    detail = " ".join([spec.op, *map(describe, shapes)])
    return own.get(context.choose(kind, detail, options, least * use.runs, timed))


def estimates(context: Context, use: Use, formats: Sequence[Format]) -> dict[str, float]:
    """The microseconds for one run of the product, in each of the formats and in float32."""
    rivals = context.backend.forms_of(use.node.spec, shapes_of(use)).values()
    narrow = {form.name: _estimate(use, Mark(form, use.packing, PLAIN)) for form in formats}
    return {FLOAT32: min(time for time, _ in rivals), **narrow}


def shapes_of(use: Use) -> list[tuple[int, ...]]:
    """Those of a product's inputs and result, with 1 for a size that is not known."""
    known = [use.view.expected[0][tensor] for tensor in (*use.inputs, use.node[0])]
    require(all(fact.shape and fact.size for fact in known), "a shape is unknown or empty")
    return [tuple(map(abs, fact.shape or ())) for fact in known]


def _estimate(use: Use, mark: Mark) -> float:
    data, _, result = map(math.prod, shapes_of(use))
    return compiled.estimate(mark, data, result).microseconds


def _among_neighbours(spec: Spec, mark: Mark, x: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """With the same ops before and after as the float32 forms are timed with."""
    result = compiled.product(spec, mark, x + 1, weights)
    return tf.where(result < 0, 0.0, result)


def _inputs(shapes: Sequence[Sequence[int]], form: Format) -> list[np.ndarray]:
    return [np.ones(shapes[0], np.float32), np.ones(shapes[1], form.dtype.as_numpy_dtype)]
