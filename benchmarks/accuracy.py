"""Measures what a lower precision does to trained models, on real inputs that were not their samples.

Nothing is timed, so the estimates pick the layers, and the figures are the same on any machine.
"""

import argparse
import itertools
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import tensorflow as tf

import tf_jit_passes
from benchmarks.harness.tables import markdown
from benchmarks.workloads import Unavailable, trained
from benchmarks.workloads.cache import Feed
from benchmarks.workloads.servable import Servable

SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
IMAGE_MODEL = "microsoft/resnet-50"
SAMPLES, OTHERS = 8, 24  # requests
SENTENCES_IN_A_REQUEST, TOKENS = 8, 32
SIDE = 224


def _sentences(model: str) -> Callable[[np.random.Generator], Feed]:
    """From the reference that comes with Python. No sentence is drawn twice."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][A-Za-z ,-]{30,200}\.", text)))
    unused = iter(np.random.default_rng(0).permutation(found).tolist())

    def draw(_: np.random.Generator) -> Feed:
        batch = list(itertools.islice(unused, SENTENCES_IN_A_REQUEST))
        encoded = tokenizer(batch, padding="max_length", truncation=True, max_length=TOKENS)
        return {name: np.array(encoded[name], np.int32) for name in ("input_ids", "attention_mask")}

    return draw


def minilm(_: Path | None) -> Servable:
    model = trained.minilm()
    return Servable(model.model, _sentences(trained.SENTENCE_MODEL), model.variables)


def sentiment(_: Path | None) -> Servable:
    trained.require("tf_keras", "transformers")
    import transformers

    model = transformers.TFAutoModelForSequenceClassification.from_pretrained(SENTIMENT_MODEL)
    specs = [tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "attention_mask")]

    @tf.function(input_signature=specs)
    def serve(input_ids: tf.Tensor, attention_mask: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": model(input_ids=input_ids, attention_mask=attention_mask).logits}

    return Servable(serve, _sentences(SENTIMENT_MODEL), model.variables)


def resnet(pictures: Path | None) -> Servable:
    """On square crops. The samples come from other photographs than the rest."""
    trained.require("tf_keras", "transformers")
    import transformers

    files = sorted(pictures.iterdir()) if pictures else []
    if len(files) < 2:
        raise Unavailable("it needs --pictures, with two photographs or more")
    model = transformers.TFAutoModelForImageClassification.from_pretrained(IMAGE_MODEL)
    sources = itertools.chain(
        itertools.islice(itertools.cycle(files[::2]), SAMPLES), itertools.cycle(files[1::2])
    )

    @tf.function(input_signature=[tf.TensorSpec([None, SIDE, SIDE, 3], name="image")])
    def serve(image: tf.Tensor) -> dict[str, tf.Tensor]:
        normalized = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        return {"logits": model(tf.transpose(normalized, [0, 3, 1, 2])).logits}

    def draw(rng: np.random.Generator) -> Feed:
        whole = tf.io.decode_image(next(sources).read_bytes(), 3)
        side = int(min(whole.shape[:2]) * rng.uniform(0.5, 1))
        top, left = (rng.integers(size - side + 1) for size in whole.shape[:2])
        crop = whole[None, top : top + side, left : left + side]
        return {"image": tf.image.resize(crop, [SIDE, SIDE], antialias=True).numpy()}

    return Servable(serve, draw, model.variables)


MODELS: dict[str, Callable[[Path | None], Servable]] = {
    "minilm": minilm,
    "sentiment": sentiment,
    "resnet": resnet,
    "basic_pitch": lambda _: trained.basic_pitch(),
    "ds_cnn": lambda _: trained.ds_cnn(),
}


def measure(servable: Servable, precisions: Sequence[str], folder: Path) -> Iterator[list[str]]:
    """A line of the table for each precision, with the worst figure of any output."""
    servable.save(folder / "model")
    rng = np.random.default_rng(0)
    samples, others = ([servable.draw(rng) for _ in range(count)] for count in (SAMPLES, OTHERS))
    for precision in precisions:
        models = folder / "model", folder / precision
        how = {"precision": precision, "freeze": True, "tune": False, "warm_up": False}
        layers = tf_jit_passes.optimize_saved_model(*models, samples=samples, **how).report.plan.layers
        checks = tf_jit_passes.verify(*models, samples=others, max_error=1).checks
        found = [accuracy for check in checks for accuracy in check.accuracies]
        tops = [each.same_top_choice for each in found if each.HasField("same_top_choice")]
        original, own = (sum(p.stat().st_size for p in m.rglob("*") if p.is_file()) for m in models)
        yield [
            precision,
            f"{sum(layer.precision != 'float32' for layer in layers)} of {len(layers)}",
            f"{own / original:.2f}",
            f"{max(each.error for each in found):.3f}",
            f"{min(each.cosine for each in found):.4f}",
            f"{min(tops):.1%}" if tops else "",
        ]


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--precisions", nargs="+", choices=("int8", "bfloat16"), default=["int8"])
    parser.add_argument("--pictures", type=Path, metavar="FOLDER", help="photographs, for the ResNet")
    options = parser.parse_args(argv)
    lines = []
    for name in options.models:
        try:
            servable = MODELS[name](options.pictures)
        except (Unavailable, OSError) as error:
            print(f"{name} is left out: {error}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            lines += [[name, *line] for line in measure(servable, options.precisions, Path(folder))]
    header = ["Model", "Precision", "Narrow layers", "Size", "Error", "Cosine", "Same top choice"]
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
