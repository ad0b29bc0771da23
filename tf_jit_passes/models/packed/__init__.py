"""Models that are no graph yet: Keras's files, and archives. They become one in a temporary folder."""

from tf_jit_passes.models.packed.opening import open_model, open_source, sources_of

__all__ = ["open_model", "open_source", "sources_of"]
