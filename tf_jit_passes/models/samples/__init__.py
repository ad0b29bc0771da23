"""Reading the requests that users give as samples, in the formats that they have them in."""

from tf_jit_passes.models.samples.reading import Sample, read_samples, sample_files
from tf_jit_passes.models.samples.signatures import Signatures, is_fed_by_loader

__all__ = ["Sample", "Signatures", "is_fed_by_loader", "read_samples", "sample_files"]
