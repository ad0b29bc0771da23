"""Batch sizes and warm-up requests. A session stands in for TensorFlow Serving."""

import contextlib
import gzip
import resource

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2
from google.protobuf.unknown_fields import UnknownFieldSet
from tensorflow.core.framework.tensor_pb2 import TensorProto

import tf_jit_passes
from tests.support import building, chain, feed, v1, values
from tf_jit_passes import InputError
from tf_jit_passes.cli.main import main

REQUESTS = "assets.extra/tf_serving_warmup_requests"
BATCHING = """# Written for the server.
max_batch_size { value: 8 }
batch_timeout_micros { value: 1000 }
thread_pool_name { value: "allowed_batch_sizes: 99" }
allowed_batch_sizes: [2, 4]
allowed_batch_sizes: 8
pad_variable_length_inputs: true
"""


def dense(module, x):
    return tf.tanh(tf.sin(x) @ module.weights)


def save(folder, spec=None, files=(), **signatures):
    module = tf.Module()
    module.weights = tf.Variable(values(3, 3))
    spec = spec or tf.TensorSpec((None, 3), name="x")
    signatures = {
        name: tf.function(lambda x, f=f: f(module, x), autograph=False).get_concrete_function(spec)
        for name, f in (signatures or {"serving_default": dense}).items()
    }
    tf.saved_model.save(module, folder / "plain", signatures)
    (folder / "plain" / "assets.extra").mkdir()
    for name, content in dict(files).items():
        (folder / "plain" / name).write_bytes(content)


def optimize(folder, source="plain", result="fast", **options):
    options = {"cost_model": False, "min_cluster_size": 2, **options}
    return tf_jit_passes.optimize_saved_model(folder / source, folder / result, **options).report


def records(model):
    path = model / REQUESTS
    return list(tf.data.TFRecordDataset(str(path)).as_numpy_iterator()) if path.exists() else []


def write_records(model, contents):
    with tf.io.TFRecordWriter(str(model / REQUESTS)) as writer:
        for content in contents:
            writer.write(content)


def fields(message, number):
    return [f.data for f in UnknownFieldSet(empty_pb2.Empty.FromString(message)) if f.field_number == number]


def requests(model):
    """The signature and inputs of each request, read by the field numbers of Serving's messages."""
    for record in records(model):
        (request,) = fields(*fields(record, 6), 1)
        (signature,) = fields(*fields(request, 1), 3)
        tensors = {
            fields(e, 1)[0].decode(): TensorProto.FromString(*fields(e, 2)) for e in fields(request, 2)
        }
        yield signature.decode(), {key: tf.make_ndarray(tensor) for key, tensor in tensors.items()}


@contextlib.contextmanager
def serving(model):
    """Loads a model and replays its requests. Gives a function that makes one more."""
    warm_up = list(requests(model))
    with v1.Session(graph=tf.Graph()) as session:
        signatures = v1.saved_model.load(session, ["serve"], str(model)).signature_def

        def predict(name, inputs):
            feeds = {signatures[name].inputs[key].name: array for key, array in inputs.items()}
            return session.run([info.name for info in signatures[name].outputs.values()], feeds)

        for request in warm_up:
            predict(*request)
        yield predict


def test_nothing_compiles_after_the_requests_for_each_signature_and_batch_size(tmp_path, compilations):
    def other(module, x):
        return tf.cos(dense(module, x))

    files = {"batching_params.pbtxt": BATCHING.encode()}
    save(tmp_path, files=files, first=dense, second=other, plain=lambda _, x: tf.strings.as_string(x))
    report = optimize(tmp_path)
    wanted = [(name, (size, 3)) for name in ("first", "second") for size in (2, 4, 8)]
    assert [(name, inputs["x"].shape) for name, inputs in requests(tmp_path / "fast")] == wanted
    assert not report.guesses
    before = compilations()
    with serving(tmp_path / "fast") as predict:
        assert compilations() - before == len(wanted)
        for name, shape in [*wanted, ("first", (5, 3))]:
            predict(name, {"x": values(*shape)})
        assert compilations() - before == len(wanted)


@pytest.mark.parametrize(
    ("settings", "most", "batches"),
    [(b"allowed_batch_sizes: [2, 4]", 3, {2, 4}), (b"max_batch_size { value: 3 }", 5, {2, 3})],
)
def test_a_bucket_is_warmed_up_with_a_batch_that_the_server_forms(
    tmp_path, compilations, settings, most, batches
):
    save(tmp_path, files={"batching_params.pbtxt": settings})
    report = optimize(tmp_path, shapes={"x": (range(2, most + 1), 3)})
    assert {len(inputs["x"]) for _, inputs in requests(tmp_path / "fast")} == batches
    assert not any("No warm-up" in note for note in report.notes)
    with serving(tmp_path / "fast") as predict:
        before = compilations()
        for batch in batches:
            predict("serving_default", {"x": values(batch, 3)})
        assert compilations() == before


def test_a_batch_function_is_warmed_up_for_its_own_sizes(tmp_path, compilations):
    def batched(_, x):
        return tf.nondifferentiable_batch_function(1, 4, 100, [2, 4])(lambda x: tf.tanh(tf.sin(x)))(x)

    save(tmp_path, serving_default=batched)
    optimize(tmp_path)
    before = compilations()
    with serving(tmp_path / "fast") as predict:
        assert compilations() - before == 2
        for rows in (1, 2, 3, 4):
            predict("serving_default", {"x": values(rows, 3)})
        assert compilations() - before == 2


def test_both_branches_of_a_conditional_are_warmed_up(tmp_path):
    def branching(module, x):
        flag = x[0] > 1
        return tf.cond(flag, lambda: on_host(tf.sin(module.weights)), lambda: on_host(tf.cos(module.weights)))

    def on_host(x):
        with tf_jit_passes.outside_compilation():
            return -x

    save(tmp_path, tf.TensorSpec((1,), name="x"), serving_default=branching)
    optimize(tmp_path)
    assert sorted(inputs["x"][0] > 1 for _, inputs in requests(tmp_path / "fast")) == [False, True]


def test_own_records_stay_first_and_the_bytes_never_change(tmp_path):
    save(tmp_path)
    write_records(tmp_path / "plain", [b"one", b"two"])
    sample = {"x": values(5, 3)}
    for source, result in [("plain", "fast"), ("plain", "again"), ("fast", "twice")]:
        optimize(tmp_path, source, result, samples=sample)
    *own, added = records(tmp_path / "fast")
    assert own == records(tmp_path / "plain") == [b"one", b"two"]
    assert sample["x"].tobytes() not in added
    assert len({(tmp_path / name / REQUESTS).read_bytes() for name in ("fast", "again", "twice")}) == 1


def test_the_limit_is_kept(tmp_path):
    save(tmp_path)
    write_records(tmp_path / "plain", [b""] * 999)
    report = optimize(tmp_path, shapes={"x": [(1, 3), (2, 3)]})
    assert len(records(tmp_path / "fast")) == 1000
    assert any("left out: Serving takes 1,000" in note for note in report.notes)


def test_a_file_that_we_cannot_read_is_left_alone(tmp_path):
    save(tmp_path, files={REQUESTS: gzip.compress(b"compressed records")})
    report = optimize(tmp_path)
    assert (tmp_path / "fast" / REQUESTS).read_bytes() == (tmp_path / "plain" / REQUESTS).read_bytes()
    assert any("no TFRecord file" in note for note in report.notes)


def picky(module, x):
    tf.debugging.assert_greater(x, 100.0, message="too small")
    return dense(module, x)


def learning(module, x):
    module.weights.assign_add(tf.ones((3, 3)))
    return dense(module, x)


def summing(module, x):
    return tf.reduce_sum(dense(module, x))


@pytest.mark.parametrize(
    ("function", "options", "why"),
    [
        (picky, {}, "too small"),
        (learning, {}, "AssignAddVariableOp"),
        (summing, {}, "batching settings"),
        (dense, {"verify": False}, "--no-verify"),
    ],
)
def test_a_request_that_could_do_harm_is_not_written(tmp_path, function, options, why):
    save(tmp_path, files={"batching_params.pbtxt": b"allowed_batch_sizes: 2"}, serving_default=function)
    report = optimize(tmp_path, **options)
    assert report.cluster_count
    assert records(tmp_path / "fast") == []
    assert any("No warm-up" in note and why in note for note in report.notes), report.notes


def test_a_sample_is_used_only_on_request(tmp_path):
    save(tmp_path, serving_default=picky)
    sample = np.full((2, 3), 101, np.float32)
    report = optimize(tmp_path, result="default", samples={"x": sample}, save_plan=tmp_path / "plan.json")
    assert any("--warm-up-with-samples" in note for note in report.notes)
    assert not any(sample.tobytes() in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())
    np.savez(tmp_path / "private.npz", x=sample)
    (tmp_path / "private.npz").chmod(0o600)
    report = optimize(tmp_path, samples=tmp_path / "private.npz", warm_up_with_samples=True)
    assert not (tmp_path / "fast" / REQUESTS).stat().st_mode & 0o077
    ((_, inputs),) = requests(tmp_path / "fast")
    np.testing.assert_array_equal(inputs["x"], sample)
    assert any("hold your samples" in note for note in report.notes)


def test_rows_of_csv_are_made_up(tmp_path):
    def parsing(module, x):
        _, *numbers = tf.io.decode_csv(x, [[""], [0.0], [0.0], [0.0]], ";")
        return dense(module, tf.stack(numbers, 1))

    save(tmp_path, tf.TensorSpec((None,), tf.string, name="x"), serving_default=parsing)
    optimize(tmp_path, samples={"x": np.array([b"Ada;1;2;3"] * 2)})
    ((_, inputs),) = requests(tmp_path / "fast")
    assert inputs["x"].shape == (2,) and b"Ada" not in inputs["x"][0]


def test_twin_signatures_are_compiled_once_to_verify_and_once_to_warm_up(tmp_path, compilations):
    """Keras exports one function under two names."""
    save(tmp_path, serve=dense, serving_default=dense)
    optimize(tmp_path, tune=False)
    assert [name for name, _ in requests(tmp_path / "fast")] == ["serve", "serving_default"]
    assert compilations() == 2


def test_warm_up_can_be_left_out(tmp_path):
    save(tmp_path)
    assert optimize(tmp_path, warm_up=False).cluster_count
    assert records(tmp_path / "fast") == []


def test_only_requests_that_serving_accepts_are_written(tmp_path):
    with building(), v1.Session() as session:
        x, key, scale, free = feed("x"), feed("key", (2,)), feed("scale", ()), feed("free", None)
        y = chain(x, "a")
        tensors = {
            "good": ({"x": x}, {"y": y, "again": y}),
            "fed and fetched": ({"x": x, "key": key}, {"y": y, "key": key}),
            "fed twice": ({"x": x, "again": x}, {"y": y}),
            "scalar": ({"x": x, "scale": scale}, {"y": y * scale}),
            "no rank": ({"x": x, "free": free}, {"y": y * free}),
        }
        signatures = {name: v1.saved_model.predict_signature_def(*pair) for name, pair in tensors.items()}
        builder = v1.saved_model.Builder(str(tmp_path / "plain"))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()
    notes = "\n".join(optimize(tmp_path).notes)
    assert [name for name, _ in requests(tmp_path / "fast")] == ["good"]
    assert "both fed and fetched" in notes and "fed more than once" in notes


def test_a_failed_write_of_the_requests_gets_one_line(tmp_path, capsys):
    save(tmp_path)
    command = ["optimize", tmp_path / "plain", tmp_path / "fast", "--no-cost-model", "--shape", "x=400000,3"]
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4_000_000, before[1]))
    try:
        assert main([*map(str, command), "--min-cluster-size", "2"]) == 1
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot write" in line and REQUESTS in line
    assert [path.name for path in tmp_path.iterdir()] == ["plain"]


@pytest.mark.parametrize("content", [b"allowed_batch_sizes: many", b"allowed_batch_sizes: 0", b"\xff{"])
def test_bad_batching_settings_are_refused_by_name(tmp_path, content):
    save(tmp_path, files={"batching_params.pbtxt": content})
    with pytest.raises(InputError, match=r"batching_params\.pbtxt"):
        optimize(tmp_path)
    assert not (tmp_path / "fast").exists()
