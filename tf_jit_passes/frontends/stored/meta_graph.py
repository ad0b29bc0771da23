"""Sends one MetaGraph through the pipeline, and writes the new one."""

from collections.abc import Sequence
from typing import NamedTuple

from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.frontends.exchange import calls_optimized
from tf_jit_passes.frontends.stored.freezing import Freezing
from tf_jit_passes.frontends.stored.gradients import keep_gradients
from tf_jit_passes.frontends.stored.meta_graph_edit import MetaGraphEdit
from tf_jit_passes.frontends.stored.tag_set import TagSet
from tf_jit_passes.models.examples import Examples, Input
from tf_jit_passes.models.profiles import Profiles, choose_profiles
from tf_jit_passes.passes.core import Context, Run
from tf_jit_passes.passes.pipeline import run_pipeline


class Optimized(NamedTuple):
    meta_graph: MetaGraphDef
    run: Run
    profiles: Profiles
    freezing: Freezing | None


def optimize_tag_set(tag_set: TagSet, examples: Examples, freezing: Freezing | None = None) -> Optimized:
    edit, run = MetaGraphEdit(tag_set.source, tag_set.graph), tag_set.run
    profiles = _run_passes(tag_set, examples)
    if freezing:
        freezing.finish(edit.result)
    keep_gradients(run, edit.graph, edit.result.object_graph_def, tag_set.context.usage.named_functions)
    return Optimized(edit.finish(), run, profiles, freezing)


def _expect(context: Context, examples: Examples, inputs: Sequence[Input]) -> Profiles:
    profiles, usage = choose_profiles(examples, inputs), context.usage
    usage.profiles, usage.axes, usage.unsized = profiles.feeds, profiles.axes, profiles.unsized
    usage.limits_padding = bool(profiles.axes) and not context.options.pad_batch
    context.graph_changed()
    return profiles


def _run_passes(tag_set: TagSet, examples: Examples) -> Profiles:
    """Over the top-level graph, and then over the saved object's methods that it did not reach."""
    context, top_level = tag_set.context, tag_set.context.static
    is_served = any(not entry.runs_once for entry in context.interface.entry_points)
    profiles = _expect(context, examples, tag_set.shaped_inputs(examples))
    if calls_optimized(tag_set.source.graph_def):
        context.run.record.already_optimized = True
        return profiles
    run_pipeline(context)
    for name in sorted(context.usage.named_functions.keys() - context.run.visited):
        method, inputs = tag_set.method(name, top_level, weight=0 if is_served else 1)
        own = _expect(method, examples, inputs)
        if not is_served:
            profiles.guesses.update(own.guesses)
        if run_pipeline(method):
            tag_set.library.replace(method.graph)
    return profiles
