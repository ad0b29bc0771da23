"""The replacement for `tf.function`."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_jit_passes.frontends.hook.versions import Hook
from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.protos.options_pb2 import Options
from tf_jit_passes.tf_internals.concrete_functions import concrete_copy, is_concrete_function
from tf_jit_passes.tf_internals.polymorphic_functions import is_tf_function, owned_copy

# What each value of `jit_compile` means, in options that the caller can still override.
_JIT_COMPILE: dict[bool | None, dict[str, Any]] = {
    None: {},
    True: {"cost_model": False, "min_cluster_size": 1, "any_shape": True},
    False: {"clustering": False},
}


def function(
    func: Callable[..., Any] | None = None,
    input_signature: Any = None,
    autograph: bool = True,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    *,
    options: Options | None = None,
    **keywords: Any,
) -> Any:
    """Like `tf.function`, and the parts of the graph that gain run as XLA clusters.

    A concrete function of the result also has a `plan` and a `report`. Once the function is hot, its calls
    are timed against the original trace's, and the faster of the two stays. `tune=False` turns that off.

    Args:
        func: A Python function, a `tf.function` or a concrete function such as a loaded signature.
            It is left as it is. Without it, the result is a decorator.
        input_signature: As for `tf.function`.
        autograph: As for `tf.function`.
        jit_compile: True compiles all that is legal, for every shape, and leaves the rest to
            TensorFlow. False compiles only the ops that ask for it.
        reduce_retracing: As for `tf.function`.
        options: An `Options` message.
        **keywords: Any field of `Options`, such as `tune=True`; the paths `plan` and `save_plan`; and
            the `experimental_` arguments of `tf.function`.
    """
    tracing = {key: keywords.pop(key) for key in list(keywords) if key.startswith("experimental_")}
    jit_compile = tracing.pop("experimental_compile", jit_compile)
    given = {"input_signature": (input_signature, None), "autograph": (autograph, True)}
    given["reduce_retracing"] = (reduce_retracing, False)
    tracing.update({key: value for key, (value, default) in given.items() if value is not default})
    Settings.of(options, **keywords).refuse_freezing()  # A bad option is reported where it is written.
    decorate = functools.partial(_hook, tracing, jit_compile, options, keywords)
    return decorate if func is None else decorate(func)


def _hook(
    tracing: dict[str, Any],
    jit_compile: bool | None,
    options: Options | None,
    overrides: dict[str, Any],
    func: Any,
) -> Any:
    if jit_compile is None and is_tf_function(func) and func.function_spec.jit_compile:
        jit_compile = True
    if tracing or not (is_tf_function(func) or is_concrete_function(func)):
        func = tf.function(func, **tracing)
    implied = _JIT_COMPILE[None if jit_compile is None else bool(jit_compile)]
    unset = {key: value for key, value in implied.items() if options is None or not options.HasField(key)}
    budget = Hook(Settings.of(options, **{**unset, **overrides}), takes_over=bool(jit_compile))
    if is_tf_function(func):
        return owned_copy(func, budget)
    twin = concrete_copy(func)
    budget.adopt(twin)
    return twin
