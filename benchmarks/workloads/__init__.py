"""The table of workloads.

Builders are named, not imported, so that a process that only directs a race never loads TensorFlow.
"""

import importlib
from dataclasses import dataclass, field
from typing import Any

# The headline means cover the main group alone. The others show whether the gains hold elsewhere.
GROUPS = ("main", "traffic", "generation", "batched", "trained", "other", "unseen")
MAIN, TRAFFIC, GENERATION, BATCHED, TRAINED, OTHER, UNSEEN = GROUPS


class Unavailable(Exception):
    """A workload's files or packages are not on this machine."""


@dataclass(frozen=True)
class Workload:
    """A model and its data.

    An inference builder returns a `Servable`, and a training builder a `Training`. With `model_of`,
    the builder returns only the samples, or with `requests` too, a function that draws one.
    """

    name: str
    title: str
    builder: str  # "module:function" in this package
    arguments: dict[str, Any] = field(default_factory=dict)
    trains: bool = False  # or is another function of a live program
    group: str = MAIN
    model_of: str | None = None  # the workload whose exported model this one shares
    # For sizes that vary: it is timed on this many requests, and optimized for as many others.
    # A training step's requests are its batches.
    requests: int = 0
    # A live program has no samples, and gets this many other requests first.
    earlier_requests: int = 0

    def build(self) -> Any:
        """Returns a fresh model, with the same weights in every process."""
        import keras

        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        module, function = self.builder.split(":")
        return getattr(importlib.import_module(f"{__name__}.{module}"), function)(**self.arguments)


def _batched(model_of: str, title: str, module: str, size: int) -> Workload:
    builder = f"{module}:{model_of}_batch"
    name, title = f"{model_of}_batch{size}", f"{title}, batch {size}"
    return Workload(name, title, builder, {"size": size}, group=BATCHED, model_of=model_of)


def _traffic(name: str, title: str, builder: str, requests: int, **fields: Any) -> Workload:
    return Workload(name, title, builder, group=TRAFFIC, requests=requests, **fields)


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("resnet50", "ResNet50, batch 1", "vision:resnet50"),
        Workload("mobilenet_v2", "MobileNetV2, batch 1", "vision:mobilenet_v2"),
        Workload("efficientnet_b0", "EfficientNetB0, batch 1", "vision:efficientnet_b0"),
        Workload("convnext_tiny", "ConvNeXtTiny, batch 1", "vision:convnext_tiny"),
        Workload("transformer", "Transformer encoder, 6 layers of 384, 32 tokens", "sequence:transformer"),
        Workload("lstm", "Two LSTM layers of 128, batch 8, 100 steps", "sequence:lstm"),
        Workload("ranker", "Ranker, 26 hashed string fields, batch 128", "ranking:ranker"),
        Workload("black_scholes", "Black-Scholes, 2^20 options", "numerical:black_scholes"),
        Workload("stencil", "Reaction-diffusion, 256 x 256, 50 steps", "numerical:stencil"),
        Workload("train_mlp", "Training step: MLP, Adam, batch 64", "training:mlp", trains=True),
        Workload("train_cnn", "Training step: CNN, Adam, batch 32", "training:cnn", trains=True),
        _traffic(
            "minilm_traffic",
            "all-MiniLM-L6-v2, batch 1 to 8, 5 to 128 tokens",
            "trained:minilm_traffic",
            requests=64,
            model_of="minilm",
        ),
        _traffic(
            "mobilenet_v2_traffic",
            "MobileNetV2, batch 1 to 32",
            "vision:mobilenet_v2_traffic",
            requests=16,
            model_of="mobilenet_v2",
        ),
        _traffic("lstm_traffic", "Two LSTM layers, batch 8, 10 to 200 steps", "sequence:lstm_traffic", 64),
        _traffic("recommender", "Recommender, 1 to 64 records", "recommending:recommender", 64),
        _traffic(
            "train_transformer",
            "Keras training: transformer with dropout, batch 16, 40 to 80 tokens",
            "keras_training:transformer",
            requests=32,
            earlier_requests=160,
            arguments={"timed": 32, "earlier": 160},
            trains=True,
        ),
        Workload("distilgpt2", "distilgpt2, 32 new tokens", "generation:stored", group=GENERATION),
        Workload(
            "distilgpt2_live",
            "distilgpt2, 32 new tokens, through the hook",
            "generation:while_loop",
            trains=True,
            group=GENERATION,
        ),
        _batched("mobilenet_v2", "MobileNetV2", "vision", 16),
        _batched("resnet50", "ResNet50", "vision", 8),
        _batched("transformer", "Transformer encoder, 32 tokens", "sequence", 8),
        Workload("basic_pitch", "basic-pitch, 2 s of audio", "trained:basic_pitch", group=TRAINED),
        Workload("ds_cnn", "DS_CNN keyword spotter, 1 s of audio", "trained:ds_cnn", group=TRAINED),
        Workload("minilm", "all-MiniLM-L6-v2, 32 tokens", "trained:minilm", group=TRAINED),
        Workload("inception_v3", "InceptionV3, batch 1", "vision:inception_v3", group=OTHER),
        Workload("mobilenet_v3", "MobileNetV3Large, batch 1", "vision:mobilenet_v3", group=OTHER),
        Workload("decoder", "Decoder, 4 layers of 256, 64 tokens", "language:decoder", group=OTHER),
        Workload("gru", "Bidirectional GRU of 96, batch 4, 80 steps", "sequence:gru", group=OTHER),
        Workload("experts", "Gated mixture of 8 experts, 2 tasks, batch 64", "ranking:experts", group=OTHER),
        Workload("n_body", "N-body, 512 bodies, 10 steps", "numerical:n_body", group=OTHER),
        Workload(
            "train_lstm",
            "Keras training: masked LSTM with dropout, batch 32, 80 steps",
            "keras_training:lstm",
            trains=True,
            group=OTHER,
        ),
        Workload("u_net", "U-Net, 96 x 96", "unseen:u_net", group=UNSEEN),
        Workload("vit", "Vision transformer, 4 layers of 192", "unseen:vision_transformer", group=UNSEEN),
        Workload("shuffle_net", "ShuffleNet-style CNN, 160 x 160", "unseen:shuffle_net", group=UNSEEN),
        Workload("wave_net", "Dilated 1-D convolutions, 4,000 samples", "unseen:wave_net", group=UNSEEN),
        Workload("graph_network", "Graph network, 6,000 edges", "unseen:graph_network", group=UNSEEN),
    ]
}
