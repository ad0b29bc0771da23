"""A stored model together with how it is called."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tf_jit_passes.frontends.settings import Settings
from tf_jit_passes.frontends.stored.cases import Cases
from tf_jit_passes.frontends.stored.tag_set import TagSet, read_tag_sets
from tf_jit_passes.frontends.stored.tasks import Survey, find_tasks
from tf_jit_passes.garbage import no_garbage_collection
from tf_jit_passes.models.examples import Examples, Sample
from tf_jit_passes.models.files import ModelFile, models_of
from tf_jit_passes.models.model import Model
from tf_jit_passes.models.samples import Signatures
from tf_jit_passes.models.serving_files import read_batching
from tf_jit_passes.verification.comparison import Case, Task


@dataclasses.dataclass(frozen=True)
class Workload:
    # One for each tag set.
    models: Sequence[Model]
    examples: Examples
    outputs: Sequence[str] = ()
    inputs: Sequence[str] = ()
    file: ModelFile | None = None

    @classmethod
    def of(
        cls,
        source: ModelFile | GraphDef,
        outputs: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        samples: Sample | Sequence[Sample] | None = None,
        shapes: Mapping[str, Any] | None = None,
    ) -> "Workload":
        """From the arguments of the public calls."""
        models, outputs, inputs = models_of(source), _name_list(outputs), _name_list(inputs)
        examples = Examples.of(samples, shapes, Signatures(models, outputs, inputs))
        file = source if isinstance(source, ModelFile) else None
        if file and file.folder and (batching := read_batching(file.folder)):
            examples.batch_sizes = batching.allowed_sizes
        return cls(models, examples, outputs, inputs, file)

    def with_graphs(self, meta_graphs: Sequence[MetaGraphDef]) -> list[Model]:
        """Models with these graphs, and with the checkpoint and the assets of this one."""
        return [dataclasses.replace(m, meta_graph=g) for m, g in zip(self.models, meta_graphs, strict=True)]

    def with_examples(self, **changes: Any) -> "Workload":
        return dataclasses.replace(self, examples=dataclasses.replace(self.examples, **changes))

    def tag_sets(self, meta_graphs: Sequence[MetaGraphDef], settings: Settings) -> list[TagSet]:
        return read_tag_sets(meta_graphs, settings, self.examples, self.outputs, self.inputs)

    def tasks(
        self, pick: Callable[[Cases], list[Case]] = Cases.to_verify, more_batches: Sequence[int] = ()
    ) -> list[list[Task]]:
        """For each tag set, its signatures with the cases that `pick` gives."""
        examples = dataclasses.replace(self.examples, batch_sizes=[*self.examples.batch_sizes, *more_batches])
        pairs = zip(self.models, self._surveys, strict=True)
        return [
            find_tasks(model, survey, examples, self.outputs, self.inputs, pick) for model, survey in pairs
        ]

    @functools.cached_property
    @no_garbage_collection()
    def _surveys(self) -> list[Survey]:
        """Of the original graphs, which the passes do not always start from."""
        tag_sets = self.tag_sets([model.meta_graph for model in self.models], Settings.of())
        return [Survey(t.context.interface, t.inputs, t.shaped_inputs(self.examples)) for t in tag_sets]


def _name_list(names: Sequence[str] | None) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or ()
