"""Requests are read as people have them, and every byte arrives."""

import base64
import gzip
import json
import logging
import zipfile
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import tf_jit_passes
from tests.support import CORPUS, assert_same, building, chain, feed, needs_corpus, v1
from tf_jit_passes import InputError, Verdict
from tf_jit_passes.cli.main import main
from tf_jit_passes.frontends.stored.workload import Workload
from tf_jit_passes.graph import limits
from tf_jit_passes.models.files import read_model
from tf_jit_passes.models.serving_files import WARM_UP_FILE

X = np.array([[1.5, -2, 0], [4, 5, 6]], np.float32)
AWKWARD = [b"ends in zeros\0\0", "déjà".encode(), b"\xff\xfe", b""]


def example(**features):
    kinds = {float: "float_list", int: "int64_list", bytes: "bytes_list"}
    made = {key: {kinds[type(values[0])]: {"value": values}} for key, values in features.items()}
    return tf.train.Example(features={"feature": made}).SerializeToString(deterministic=True)


EXAMPLES = [example(price=[float(n), 0.0]) for n in range(5)]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, spec = tmp_path_factory.mktemp("models"), tf.TensorSpec

    def parse(inputs):
        return chain(
            tf.io.parse_example(inputs, {"price": tf.io.FixedLenFeature([2], tf.float32)})["price"], "a"
        )

    def several(x, word, count):
        return chain(x, "a"), tf.strings.length(word), count + 1

    for name, body, specs in [
        ("one", lambda x: chain(x, "a", 8), [spec([None, 3])]),
        ("several", several, [spec([None, 3]), spec([None], tf.string), spec([None], tf.int32)]),
        ("parser", parse, [spec([None], tf.string)]),
    ]:
        module = tf.Module()
        module.serve = tf.function(body, input_signature=specs, autograph=False)
        tf.saved_model.save(module, str(folder / name), module.serve)
    return folder


@pytest.fixture
def read(models):
    """The inputs of each call, as the model gets them."""

    def run(model, samples, shapes=None):
        workload = Workload.of(read_model(models / model), samples=samples, shapes=shapes)
        return [dict(case.given) for case in workload.tasks()[0][0].cases if case.given]

    return run


@pytest.fixture
def write(tmp_path):
    def run(name, *content, compression=None):
        """Requests as JSON Lines, or records as a TFRecord file."""
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content[0], bytes):
            with tf.io.TFRecordWriter(str(path), compression) as writer:
                for record in content:
                    writer.write(record)
        else:
            path.write_text("\n".join(c if isinstance(c, str) else json.dumps(c) for c in content), "utf-8")
        return path

    return run


def strings(items):
    return np.array(items, object)


def b64(content):
    return {"b64": base64.b64encode(content).decode()}


def field(number, *parts):
    """A length-delimited field of a protocol buffer, so that these tests share no schema with the reader."""
    content = b"".join(parts)
    length = [len(content)] if len(content) < 128 else [len(content) % 128 + 128, len(content) // 128]
    return bytes([number << 3 | 2, *length]) + content


def predict_log(signature=b"", kind=6, **inputs):
    tensors = (
        field(2, field(1, key.encode()), field(2, tf.make_tensor_proto(array).SerializeToString()))
        for key, array in inputs.items()
    )
    metadata, response = field(1, field(1, field(1, b"model"))), field(2, field(1, field(1, b"y")))
    return metadata + field(kind, field(1, field(1, field(3, signature)), *tensors), response)


def test_npy_is_for_a_model_with_one_input(read, tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert_same([{"x": X}], read("one", tmp_path / "x.npy"))
    with pytest.raises(InputError, match=r"x.npy: this names no input.* count, word, x$"):
        read("several", tmp_path / "x.npy")


def test_a_graph_takes_it_for_the_placeholder_that_its_outputs_need(tmp_path):
    with building() as graph:
        chain(feed("x"), "a"), chain(feed("labels"), "b"), feed("saver_filename", (), tf.string)
    np.save(tmp_path / "x.npy", X)
    workload = Workload.of(graph.as_graph_def(), ["a3"], samples=tmp_path / "x.npy")
    assert_same({"x": X}, workload.examples.samples[0][1])
    with pytest.raises(InputError, match=r"its inputs are x, labels$"):
        Workload.of(graph.as_graph_def(), samples=tmp_path / "x.npy")


def test_strings_in_python_keep_every_byte(read, tmp_path):
    for given in (AWKWARD, strings(AWKWARD), tf.constant(AWKWARD), [AWKWARD[0], "déjà", *AWKWARD[2:]]):
        assert read("several", {"word": given})[0]["word"].tolist() == AWKWARD
    np.savez(tmp_path / "text.npz", word=["déjà"])
    assert read("several", tmp_path / "text.npz")[0]["word"].tolist() == [AWKWARD[1]]
    with building() as graph:
        tf.strings.length(feed("word", (), tf.string))
    for given in (AWKWARD[0], tf.constant(AWKWARD[0])):
        (_, arrays), *_ = Workload.of(graph.as_graph_def(), samples={"word": given}).examples.samples
        assert arrays["word"].item() == AWKWARD[0]


def test_rows_and_columns_of_the_rest_api(read, write):
    rows = X.tolist()
    forms = [{"instances": rows}, {"inputs": rows}, {"inputs": {"x": rows}}]
    forms += [{"signature_name": "serving_default", "instances": [{"x": row} for row in rows]}]
    assert_same([{"x": X}] * 4, read("one", write("one.jsonl", *forms)))

    columns = {"x": [[1, 2, 3], [np.nan, np.inf, 1e-3]], "word": ["déjà", b64(AWKWARD[0])], "count": [7, -1]}
    instances = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    expected = {"x": np.float32(columns["x"]), "word": strings(AWKWARD[1::-1]), "count": np.int32([7, -1])}
    path = write("several.jsonl", {"inputs": columns}, {"instances": instances})
    assert_same([expected] * 2, read("several", path))

    path = write("binary.json", {"instances": list(map(b64, AWKWARD))})
    assert_same([{"inputs": strings(AWKWARD)}], read("parser", path))


def test_examples_of_the_rest_api(read, write):
    body = {"context": {"shop": "é"}, "examples": [{"price": [1, 0.5], "id": 3}, {"photo": b64(b"\0")}]}
    found = map(tf.train.Example.FromString, read("parser", write("a.json", body))[0]["inputs"])
    shop = ["é".encode()]
    expected = [example(price=[1.0, 0.5], id=[3], shop=shop), example(photo=[b"\0"], shop=shop)]
    assert list(found) == list(map(tf.train.Example.FromString, expected))


REQUESTS = [{"instances": X.tolist()}, {"instances": X[:1].tolist()}]
LINES = "\n".join(map(json.dumps, REQUESTS))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("crlf.JSONL", f"{LINES}\n\n".replace("\n", "\r\n").encode()),
        ("requêtes du soir.json", ("\ufeff" + LINES.replace("\n", "\n\ufeff")).encode()),
        ("indented.json", "\n".join(json.dumps(request, indent=2) for request in REQUESTS).encode()),
        ("list.json", json.dumps(REQUESTS).encode()),
        ("requests.log", LINES.encode()),
        ("packed.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)),
    ],
)
def test_json_as_people_save_it(name, content, read, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert_same([{"x": X}, {"x": X[:1]}], read("one", tmp_path / name))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"instances": [[1, 2', "not JSON, or cut short: .* line 2"),
        ({"x": [[1, 2, 3]]}, 'line 2: a request is an object with one of "instances"'),
        ({"instances": [], "inputs": []}, "line 2: a request is an object with one of"),
        ({"instances": []}, "line 2: .* not empty"),
        ({"instances": [[1, 2, 3]]}, "line 2: this names no input"),
        ({"instances": [{"count": 1}, {"word": "a"}]}, "line 2: instance 2 does not have the inputs"),
        ({"inputs": {"x": [[1, 2, 3], [4]]}}, "line 2: the rows of 'x' differ in length"),
        ({"inputs": {"x": [[1, "2", 3]]}}, "line 2: 'x' must hold only numbers"),
        ({"inputs": {"x": [[1, None, 3]]}}, "line 2: 'x' must hold only numbers"),
        ({"inputs": {"x": [[1, 2]]}}, r"line 2: 'x' is float64\[1,2\], but the model takes float32\[\?,3\]"),
        ({"inputs": {"count": [1.5]}}, "line 2: 'count' is float64"),
        ({"inputs": {"count": [2**40]}}, "line 2: 'count' is int64"),
        ({"inputs": {"count": [2**70]}}, "line 2: 'count' holds a number that is out of range"),
        ({"inputs": {"word": [{"b64": "*"}]}}, "line 2: 'word' holds invalid Base64"),
        ({"inputs": {"word": ["\ud800"]}}, "line 2: 'word' holds invalid text"),
        ({"inputs": {"y": [1]}}, "line 2: the model has no input 'y'; its inputs are count, word, x$"),
        ({"signature_name": "other", "inputs": {"count": [1]}}, "line 2: .* no signature 'other'"),
        ('{"inputs": {"x": ' + "[" * 100 + "]" * 100 + "}}", "line 2: "),
        ("[" * 100_000, "line 2 nests too deeply"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_named_by_its_line(line, cause, read, write):
    with pytest.raises(InputError, match=f"log.jsonl(, |: ){cause}"):
        read("several", write("log.jsonl", {"inputs": {"count": [1]}}, line))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_each_example_is_a_request(compression, read, write):
    assert all(record.endswith(b"\0") for record in EXAMPLES)
    path = write("data-00000-of-00001", *EXAMPLES, compression=compression)
    assert_same([{"inputs": strings([record])} for record in EXAMPLES], read("parser", path))


def test_stated_shapes_make_batches_of_examples(read, write):
    found = read("parser", write("a.tfrecord", *EXAMPLES), {"inputs": [(2,), (7,)]})
    assert [call["inputs"].tolist() for call in found] == [EXAMPLES[:2], (EXAMPLES * 2)[2:9]]


def test_a_stated_range_makes_batches_at_both_ends(read, write):
    found = read("parser", write("a.tfrecord", *EXAMPLES), {"inputs": (range(1, 5),)})
    assert [call["inputs"].tolist() for call in found] == [EXAMPLES[:1], EXAMPLES[1:]]


def test_features_go_to_the_inputs_of_their_names(read, write):
    records = [example(x=row, word=[AWKWARD[0]], count=[3], label=[1]) for row in X.tolist()]
    expected = {"x": X, "word": strings(AWKWARD[:1] * 2), "count": np.int32([3, 3])}
    assert_same([expected], read("several", write("a.tfrecord", *records), {"x": (2, 3)}))
    with pytest.raises(InputError, match="record 3: the example has no feature 'count'"):
        read("several", write("b.tfrecord", *records, EXAMPLES[0]))
    with pytest.raises(InputError, match=r"record 1: the 2 values of 'x' make no row of \[3\]"):
        read("one", write("c.tfrecord", example(x=[1.0, 2.0])))
    with pytest.raises(InputError, match=r"record 1: the model parses no tf.Example"):
        read("one", write("d.tfrecord", *EXAMPLES))


def test_serving_logs(read, write):
    inputs = {"x": X, "word": strings(AWKWARD), "count": np.int32([1])}
    logs = [predict_log(**inputs), predict_log(b"serving_default", **inputs), predict_log(kind=5, **inputs)]
    assert_same([inputs] * 3, read("several", write("tf_serving_warmup_requests", *logs)))

    listed, context = b"".join(field(1, record) for record in EXAMPLES), example(shop=[b"a"])
    logs = [field(kind, field(1, field(2, field(1, listed)))) for kind in (2, 3, 4)]
    logs.append(field(2, field(1, field(2, field(2, listed, field(2, context))))))
    expected = [EXAMPLES] * 3 + [[context + record for record in EXAMPLES]]
    assert [call["inputs"].tolist() for call in read("parser", write("log", *logs))] == expected


def test_a_logged_tensor_cannot_claim_all_memory(read, write):
    tensor = tf.make_tensor_proto(1.0)
    tensor.tensor_shape.CopyFrom(tf.TensorShape([2**38, 3]).as_proto())
    with pytest.raises(InputError, match="record 1: cannot read the tensor 'x': its shape has"):
        read("one", write("log", predict_log(x=tensor)))


@pytest.mark.parametrize("damage", [lambda content: content[:-3], lambda c: c[:-8] + b"?" + c[-7:]])
def test_a_damaged_record_is_named(damage, read, write):
    path = write("a.tfrecord", *EXAMPLES)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=r"a.tfrecord: record 5 is damaged or cut short"):
        read("parser", path)


def test_an_array_by_itself_is_a_request_for_a_model_with_one_input(read):
    assert_same([{"x": X}], read("one", X))
    assert_same([{"x": X}, {"x": X[:1]}], read("one", [X, X[:1]]))
    with pytest.raises(InputError, match="suits only a model with one"):
        read("several", X)


def test_a_folder_may_mix_formats(read, write, tmp_path):
    folder = write("all/a.json", {"instances": X[:1].tolist()}).parent
    np.save(folder / "b.npy", X)
    write("all/c", predict_log(x=X * 2))
    with (folder / "d.NPZ").open("wb") as file:
        np.savez(file, x=X * 3)
    write("all/README.md", "Requests from Monday"), write("all/._a.json", "left by macOS")
    with zipfile.ZipFile(folder / "labels.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    assert_same([{"x": X[:1]}, {"x": X}, {"x": X * 2}, {"x": X * 3}], read("one", folder))
    write("all/e.npz", "cut")
    with pytest.raises(InputError, match=r"e.npz: cut short"):
        read("one", folder)
    with pytest.raises(InputError, match="holds no file of samples"):
        read("one", write("none/README.md", "Nothing yet").parent)


def test_pictures_and_sounds_go_to_the_string_input(tmp_path):
    pictures = [tf.io.encode_png(np.full((size, 2, 3), 9, np.uint8)).numpy() for size in (1, 2)]
    for number, picture in enumerate(pictures):
        (tmp_path / f"{number}.PNG").write_bytes(picture)
    with building() as graph:
        tf.io.decode_png(feed("picture", None, tf.string))
    samples = Workload.of(graph.as_graph_def(), samples=tmp_path).examples.samples
    assert [arrays["picture"].tolist() for _, arrays in samples] == pictures
    verification = tf_jit_passes.verify(graph.as_graph_def(), graph.as_graph_def(), samples=tmp_path)
    assert (verification.verdict, verification.checks[0].calls) == (Verdict.SAME, 2)


def test_a_long_log_is_thinned_out_evenly(read, write, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tf_jit_passes"), "propagate", True)
    sizes = [1] * 2000 + [2] * 1000 + [3] * 1000
    path = write("log.jsonl", *({"instances": [[n, 0, 0]] * size} for n, size in enumerate(sizes)))
    found = read("one", path)
    counts = Counter(len(call["x"]) for call in found)
    assert len(found) == limits.SAMPLES_USED
    assert [round(4 * counts[size] / len(found)) for size in (1, 2, 3)] == [2, 1, 1]
    assert "Using 128 of the 4,000 samples" in caplog.text
    assert_same(found, read("one", path))


def test_limits(read, write, monkeypatch):
    records = write("a.tfrecord.gz", *EXAMPLES * 100, compression="GZIP")
    packed = write("a.json.gz", "")
    packed.write_bytes(gzip.compress(b" " * 5000 + LINES.encode()))
    with monkeypatch.context() as patch:
        patch.setattr(limits, "SAMPLE_RECORDS", 499)
        with pytest.raises(InputError, match="the limit is 499 requests"):
            read("parser", records)
    monkeypatch.setattr(limits, "SAMPLE_BYTES", 4000)
    for path in (records, packed, write("a.json", " " * 5000 + LINES)):
        with pytest.raises(InputError, match="and 4,000 bytes"):
            read("parser", path)


def test_samples_that_the_original_rejects_are_named(models, write, tmp_path, capsys):
    path = write("a.tfrecord", *EXAMPLES[:2], example(price=[1.0]), *EXAMPLES[2:], example(other=[1]))
    said = f"The original model (serving_default) rejects 2 of your 7 samples, first {path}, record 3: "
    model = str(models / "parser")
    for command in (["optimize", model, str(tmp_path / "out")], ["verify", model, model], ["explain", model]):
        assert main([*command, "--samples", str(path)]) == 0
        assert "price" in capsys.readouterr().out.partition(said)[2].partition("\n")[0]
    assert main(["verify", model, model, "--samples", str(write("b.tfrecord", *EXAMPLES))]) == 0
    assert "rejects" not in capsys.readouterr().out


def test_samples_stay_out_of_the_output_and_are_spared(models, write, tmp_path):
    secret = np.float32([[1234.5678, 8765.4321, 2468.1357]])
    path = write("requests/a.jsonl", {"instances": secret.tolist()})
    optimize, out = tf_jit_passes.optimize_saved_model, tmp_path / "out"
    report = optimize(models / "one", out, samples=path.parent, cost_model=False).report
    assert report.verification.clusters_run
    assert (out / WARM_UP_FILE).exists()
    assert not any(secret[0, 0].tobytes() in file.read_bytes() for file in out.rglob("*") if file.is_file())
    # The output's own warm-up requests are samples too.
    assert tf_jit_passes.verify(models / "one", out, samples=out / WARM_UP_FILE).clusters_run
    for samples in (out / WARM_UP_FILE, out / WARM_UP_FILE.parent):
        with pytest.raises(InputError, match=r"would delete .*warmup_requests, which is an input"):
            optimize(models / "one", out, samples=samples, overwrite=True)


def test_a_page_is_as_private_as_each_file_in_the_folder(models, write, tmp_path):
    path, page = write("requests/a.json", {"instances": X.tolist()}), tmp_path / "page.html"
    path.chmod(0o600)
    assert main(["explain", str(models / "one"), "--samples", str(path.parent), "--html", str(page)]) == 0
    assert not page.stat().st_mode & 0o077


def test_a_scalar_gets_no_empty_hint(tmp_path, capsys):
    with building() as graph:
        chain(tf.audio.decode_wav(v1.placeholder(tf.string, name="wav_data"))[0], "a")
    (tmp_path / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert main(["optimize", str(tmp_path / "graph.pb"), str(tmp_path / "out.pb"), "--no-verify"]) == 0
    out = capsys.readouterr().out
    assert "wav_data (a scalar)" in out and "wav_data=" not in out


@needs_corpus
@pytest.mark.parametrize(
    ("model", "samples"),
    [("tfx/taxi_estimator", "tfx/taxi_examples.tfrecord.gz"), ("arm_kws/LSTM_S.pb", "arm_kws/silence.wav")],
)
def test_public_models_take_their_own_files(model, samples, monkeypatch):
    monkeypatch.setattr(limits, "SAMPLES_USED", 4)
    verification = tf_jit_passes.verify(CORPUS / model, CORPUS / model, samples=CORPUS / samples)
    assert all(check.verdict == Verdict.SAME and not check.rejected_samples for check in verification.checks)
