"""An op and its forms as code that runs alone, so that a tuner can time them."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tf_jit_passes.analysis import Fact
from tf_jit_passes.graph.spec import Spec
from tf_jit_passes.passes.core.choices import OFF, Kernel, Kernels
from tf_jit_passes.passes.xla.lowerings.form import Form

# In estimated microseconds. A quicker op is lost in the time of a call.
_QUICKEST = 60
# A form that is estimated to be this many times slower than the best does not win.
_HOPELESS = 2.0
# What products and convolutions call the input that holds their weights.
_WEIGHTS = ("filter", "b", "y", "inputs")


def kernels_of(
    spec: Spec, inputs: Sequence[Fact], forms: Mapping[str, Form], times: Mapping[str, float]
) -> Kernels | None:
    """`times` has the estimate for each form, and for the op as it is. None if timing would tell nothing."""
    best = min(times.values())
    names = [name for name in sorted(times, key=times.__getitem__) if times[name] < _HOPELESS * best]
    are_known = all(
        dtype == tf.float32 or fact.has_value for dtype, fact in zip(spec.input_types, inputs, strict=True)
    )
    if best < _QUICKEST or len(names) < 2 or not are_known:
        return None
    by_option = {name: kernel_of(spec, inputs, forms.get(name) or unchanged(spec, 0)) for name in names}
    attrs = spec.node_def.SerializeToString(deterministic=True).hex()
    return Kernels(f"{attrs} {[fact.shape for fact in inputs]}", by_option)


def kernel_of(spec: Spec, inputs: Sequence[Fact], form: Form) -> Kernel:
    return Kernel(
        functools.partial(_among_neighbours, spec, form.build), functools.partial(_inputs, spec, inputs, form)
    )


def unchanged(spec: Spec, microseconds: float) -> Form:
    return Form(OFF, microseconds, functools.partial(_as_it_is, spec))


def _as_it_is(spec: Spec, *inputs: tf.Tensor) -> tf.Tensor:
    graph = tf.compat.v1.get_default_graph()
    return graph.create_op(spec.op, inputs, attrs=dict(spec.node_def.attr)).outputs[0]


def _among_neighbours(spec: Spec, build: Callable[..., tf.Tensor], *inputs: tf.Tensor) -> tf.Tensor:
    """In a model, a form's transposes and copies fuse with the loops before and after it."""
    is_data = [
        x.dtype.is_floating and (position == 0 or spec.input_names[position] not in _WEIGHTS)
        for position, x in enumerate(inputs)
    ]
    result = build(*(x + 1 if has_producer else x for x, has_producer in zip(inputs, is_data, strict=True)))
    return tf.where(result < 0, 0.0, result)


def _inputs(spec: Spec, facts: Sequence[Fact], form: Form) -> list[np.ndarray]:
    """The time of a product does not depend on its numbers."""
    arrays = [
        np.ones(fact.shape or (), np.float32) if dtype == tf.float32 else np.asarray(fact.array(dtype))
        for dtype, fact in zip(spec.input_types, facts, strict=True)
    ]
    if form.prepare:
        arrays[1] = form.prepare(arrays[1])
    return arrays
