"""Keras's files and archives are taken as they are downloaded."""

import gzip
import io
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_jit_passes
from tests.support import building, chain, feed, values
from tf_jit_passes import InputError, Verdict
from tf_jit_passes.cli.main import main
from tf_jit_passes.graph import limits
from tf_jit_passes.models.packed import keras_files

X = values(2, 3)


def graph_bytes():
    with building() as graph:
        chain(feed("x"), "a")
    return graph.as_graph_def().SerializeToString()


GRAPH = graph_bytes()


@pytest.fixture(autouse=True)
def no_leftovers(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not list(folder.glob(".tf-jit-passes-*"))


@pytest.fixture
def in_this_process(monkeypatch):
    """Saves the seconds that another process takes to import TensorFlow."""
    monkeypatch.setattr(keras_files.Child, "call", lambda _, function, *arguments: function(*arguments))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("hub") / "files", tf.Module()
    module.scale = tf.Variable(values(3))
    module.serve = tf.function(
        lambda x: {"y": chain(x * module.scale, "a", 8)}, [tf.TensorSpec([2, 3])], autograph=False
    )
    tf.saved_model.save(module, str(folder / "modèle 1"), module.serve)
    (folder / "frozen.pb").write_bytes(b"the SavedModel comes first")
    (folder / "__MACOSX/modèle 1").mkdir(parents=True)
    (folder / "__MACOSX/modèle 1/saved_model.pb").write_bytes(b"left by macOS")
    return folder, module.serve(X)["y"]


def dense(*more):
    layers = [keras.layers.Dense(4, "tanh"), keras.layers.Dropout(0.5), *more]
    return keras.Sequential([keras.Input([3], name="x"), *layers])


def served(folder):
    loaded = tf.saved_model.load(str(folder))
    (result,) = loaded.signatures["serving_default"](x=tf.constant(X)).values()
    return result


def tar(path, *members, mode="w:gz"):
    """Each member is a name and its content, and maybe fields of its header."""
    with tarfile.open(path, mode) as archive:
        for name, content, *fields in members:
            info = tarfile.TarInfo(name)
            for key, value in {"size": len(content), **dict(*fields)}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))
    return path


def zipped(path, *members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(("form", "root"), [("gztar", "modèle 1"), ("zip", "")])
def test_a_saved_model_in_an_archive(form, root, saved, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "model"), form, saved[0] / root)
    tf_jit_passes.optimize_saved_model(archive, tmp_path / "out", cost_model=False, verify=False)
    np.testing.assert_allclose(served(tmp_path / "out"), saved[1], rtol=1e-5, atol=1e-6)
    verification = tf_jit_passes.verify(archive, tmp_path / "out")
    assert verification.verdict == Verdict.SAME and verification.clusters_run


@pytest.mark.parametrize(
    "pack",
    [
        lambda folder: tar(folder / "download", ("a/graph.pb", GRAPH), ("a/._graph.pb", b"x"), mode="w"),
        lambda folder: tar(folder / "MODEL.TAR.XZ", ("./GRAPH.PB", GRAPH, {"mode": 0}), mode="w:xz"),
        lambda folder: zipped(folder / "a.zip", ("a\\", b""), ("a\\graph.pb", GRAPH), ("labels.pbtxt", b"")),
    ],
)
def test_every_command_takes_an_archive(pack, tmp_path):
    archive, out = str(pack(tmp_path)), str(tmp_path / "out.pb")
    assert main(["optimize", archive, out, "--no-verify"]) == main(["verify", archive, out]) == 0
    assert main(["explain", archive, "--no-verify", "--html", str(tmp_path / "a.html")]) == 0
    assert main(["hlo", "export", archive, str(tmp_path / "a.hlo"), "--outputs", "a3"]) == 0
    assert "tanh" in (tmp_path / "a.hlo").read_text()


@pytest.mark.parametrize(("mode", "folder_mode"), [(0o644, 0o755), (0o600, 0o700)])
def test_the_output_is_as_private_as_the_archive(mode, folder_mode, saved, tmp_path, request):
    old = os.umask(0o022)
    request.addfinalizer(lambda: os.umask(old))
    archive = shutil.make_archive(str(tmp_path / "model"), "zip", saved[0])
    (tmp_path / "model.zip").chmod(mode)
    out, plan = tmp_path / "out", tmp_path / "plan.json"
    tf_jit_passes.optimize_saved_model(archive, out, verify=False, warm_up=False, save_plan=plan)
    for path in (out, plan, *out.rglob("*")):
        assert path.stat().st_mode & 0o777 == (folder_mode if path.is_dir() else mode), path


def test_the_archive_is_spared_and_the_output_is_not_named_like_one(saved, tmp_path):
    archive = shutil.make_archive(str(tmp_path / "in/model"), "zip", saved[0])
    for place in (archive, tmp_path / "in"):
        with pytest.raises(InputError, match="which is an input"):
            tf_jit_passes.optimize_saved_model(archive, place, overwrite=True)
    with pytest.raises(InputError, match="is a SavedModel's folder"):
        tf_jit_passes.optimize_saved_model(archive, tmp_path / "fast.zip")


def damaged(path):
    """One bit of a stored graph differs, which only the checksum at the end shows."""
    content = bytearray(gzip.compress(tar(path, ("a.pb", GRAPH), mode="w").read_bytes() + bytes(2**16), 0))
    content[content.index(b"Tanh")] ^= 1
    path.write_bytes(content)


REFUSED = {
    "outside": [
        lambda path: tar(path, ("../../escaped", b"x")),
        lambda path: tar(path, (str(path.with_name("escaped")), b"x")),
        lambda path: zipped(path, ("a\\..\\..\\..\\escaped", b"x")),
    ],
    "is a link or a device": [
        lambda path, kind=kind: tar(path, ("a", b"", {"type": kind, "linkname": str(path.parent)}))
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE)
    ],
    "the limit for an archive is 3 files and 100,000 bytes": [
        lambda path: tar(path, ("a", bytes(60_000)), ("b", bytes(60_000))),
        lambda path: zipped(path, ("a", bytes(100_001))),
        lambda path: zipped(path, *((name, b"") for name in "abcd")),
    ],
    "damaged": [
        damaged,
        lambda path: path.write_bytes(tar(path, ("a.pb", GRAPH)).read_bytes()[:-20]),
        lambda path: path.write_bytes(zipped(path, ("a.pb", GRAPH)).read_bytes()[:-20]),
    ],
    "holds no SavedModel": [lambda path: tar(path, ("README.md", b"x"))],
    "2 models, such as 'a.pb', 'b.pb'": [lambda path: tar(path, ("a.pb", GRAPH), ("b.pb", GRAPH))],
    "download/a/b.pb: the file is empty": [lambda path: tar(path, ("a/b.pb", b""))],
}


@pytest.mark.parametrize(("cause", "make"), [(cause, make) for cause in REFUSED for make in REFUSED[cause]])
def test_a_bad_archive_is_refused(cause, make, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_BYTES", 100_000)
    monkeypatch.setattr(limits, "ARCHIVE_FILES", 3)
    make(tmp_path / "download")
    with pytest.raises(InputError, match=cause) as caught:
        tf_jit_passes.optimize_saved_model(tmp_path / "download", tmp_path / "out")
    assert str(caught.value).startswith(str(tmp_path / "download"))
    assert [*tmp_path.iterdir(), *Path(tempfile.gettempdir()).iterdir()] == [tmp_path / "download"]


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(("form", "name"), [("a.keras", "Mon modèle.KERAS"), ("a.h5", "a.tar.gz")])
def test_a_keras_file_gives_a_saved_model(form, name, tmp_path):
    model, path = dense(), tmp_path / name
    model.save(tmp_path / form)
    content = (tmp_path / form).read_bytes()
    tar(path, (form, content)) if name.endswith("gz") else path.write_bytes(content)
    report = tf_jit_passes.optimize_saved_model(path, tmp_path / "out", samples={"x": X}, freeze=True).report
    assert report.verification.verdict == Verdict.SAME
    np.testing.assert_allclose(served(tmp_path / "out"), model(X), rtol=1e-5, atol=1e-6)


class OwnLayer(keras.layers.Layer):
    def call(self, x):
        return x


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("name", ["a.keras", "a.h5"])
def test_python_in_a_keras_file_does_not_run(name, tmp_path):
    mark = tmp_path / "ran"
    layer = keras.layers.Lambda(
        lambda x, mark: (__import__("pathlib").Path(mark).touch(), x)[1], arguments={"mark": str(mark)}
    )
    dense(layer).save(tmp_path / name)
    mark.unlink()
    with pytest.raises(InputError, match=r"cannot load it in safe mode: .*Lambda.* call model.export"):
        tf_jit_passes.explain(tmp_path / name)
    assert not mark.exists()


@pytest.mark.usefixtures("in_this_process")
def test_a_keras_file_that_lacks_a_part_says_which(tmp_path):
    model = dense(OwnLayer())
    model.save(tmp_path / "a.keras"), model.save_weights(tmp_path / "a.weights.h5")
    with pytest.raises(InputError, match="Could not locate class 'OwnLayer'"):
        tf_jit_passes.explain(tmp_path / "a.keras")
    with pytest.raises(InputError, match=r"No model config found in the file at a\.weights\.h5"):
        tf_jit_passes.explain(tmp_path / "a.weights.h5")


def test_a_process_of_its_own_exports_whatever_the_backend(tmp_path, monkeypatch):
    model = dense()
    model.save(tmp_path / "a.keras")
    monkeypatch.setenv("KERAS_BACKEND", "numpy")
    assert main(["optimize", str(tmp_path / "a.keras"), str(tmp_path / "out")]) == 0
    np.testing.assert_allclose(served(tmp_path / "out"), model(X), rtol=1e-5, atol=1e-6)
