"""Bad input gets a short message that names the file and the cause, and no output."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tf_jit_passes
from tests.support import building, chain, feed, v1
from tf_jit_passes.cli.main import main
from tf_jit_passes.graph import limits
from tf_jit_passes.models import op_libraries


def graph_def():
    with building() as graph:
        chain(feed("x"), "a")
    return graph.as_graph_def()


BINARY, TEXT = graph_def().SerializeToString(), str(graph_def())
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


@pytest.fixture
def refused(tmp_path, capsys):
    """Runs `optimize` and gives its one line of complaint."""

    def run(source, *flags, names=None):
        before = sorted(tmp_path.rglob("*"))
        assert main(["optimize", *map(str, (source, tmp_path / "out", *flags))]) == 1
        out, err = capsys.readouterr()
        assert not out and err.count("\n") == 1 and len(err) < 600
        assert str(names or source) in err
        assert sorted(tmp_path.rglob("*")) == before
        return err

    return run


@pytest.fixture
def write(tmp_path):
    def run(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return run


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    module = tf.Module()
    module.weights = tf.Variable(np.ones((300, 3), np.float32))
    serve = tf.function(
        lambda x: x @ module.weights, input_signature=[tf.TensorSpec([1, 300])], autograph=False
    )
    folder = tmp_path_factory.mktemp("saved")
    tf.saved_model.save(module, str(folder), serve)
    return folder


FILES = {
    "empty.pb": (b"", "is empty"),
    "truncated.pb": (BINARY[:-11], "truncated"),
    "truncated.pbtxt": (TEXT[: len(TEXT) // 2], "cut short"),
    "typo.pbtxt": (TEXT.replace("input:", "inptu:", 1), "inptu"),
    "comment.pbtxt": ("# nothing yet\n", "not a GraphDef"),
    "utf16.pbtxt": (TEXT.encode("utf-16"), "UTF-8"),
    "picture.pb": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not a GraphDef"),
    "pointer.pb": ("version https://git-lfs.github.com/spec/v1\nsize 12\n", "git-lfs"),
    "example.pb": (tf.train.Example(features={"feature": {"a": {}}}).SerializeToString(), "not a GraphDef"),
    "deep.pbtxt": ("node { attr { value { " + "func { attr { value { " * 2000, "nests too deeply"),
    "model.keras": (b"PK", "cut short, or not a Keras model"),
    "MODEL.H5": (b"\x89HDF", "not a Keras model"),
    "model.tar.gz": ("<html>Sign in</html>", "not an archive"),
    "model.tflite": (b"    TFL3", "Lite"),
    "model.index": (b"index", "checkpoint"),
    "missing.pbtxt": (
        TEXT.replace('input: "a1"', 'input: "gone"'),
        "'a2' reads 'gone', which does not exist",
    ),
    "duplicate.pbtxt": (
        TEXT + f'node {{ name: "a1" op: "Neg" input: "x" {FLOAT} }}',
        "two nodes are named 'a1'",
    ),
    "cycle.pbtxt": (TEXT.replace('input: "x"', 'input: "a3"'), "cycle"),
    "untyped.pbtxt": (TEXT + 'node { name: "b" op: "Neg" input: "x" }', "lacks its attribute 'T'"),
    "type.pbtxt": (TEXT.replace("type: DT_FLOAT", "type: 65"), "65 is not a type"),
    "escape.pbtxt": (TEXT.replace('input: "a1"', r'input: "\033[2J"'), r"\x1b[2J"),
}


@pytest.mark.parametrize("name", FILES)
def test_file_that_is_no_graph(name, write, refused):
    content, cause = FILES[name]
    assert cause in refused(write(name, content))


def test_verify_names_the_model_at_fault(write, capsys):
    good, bad = write("good.pb", BINARY), write("bad.pbtxt", FILES["duplicate.pbtxt"][0])
    for pair in ((good, bad), (bad, good)):
        assert main(["verify", *map(str, pair)]) == 1
        assert capsys.readouterr().err == f"tf-jit-passes: {bad}: two nodes are named 'a1'\n"


def test_paths_that_hold_no_model(tmp_path, saved, refused):
    assert "no such file" in refused(tmp_path / "nowhere")
    assert "holds no saved_model.pb" in refused(tmp_path)
    for version in ("9", "10"):
        shutil.copytree(saved, tmp_path / "versions" / version)
    assert refused(tmp_path / "versions").endswith(f"such as {tmp_path}/versions/10\n")
    # As Hugging Face's `save_pretrained` leaves it: versions in a folder, beside a file of weights.
    (tmp_path / "a.h5").touch()
    assert refused(tmp_path).endswith(f"did you mean {tmp_path}/versions/10?\n")


def test_flags_that_do_not_fit(write, refused):
    source = write("graph.pb", BINARY)
    assert "did you mean 'a3'" in refused(source, "--outputs", "a3_")
    assert "'x' is [4,4], but the model takes float32[2,3]" in refused(source, "--shape", "x=4,4")
    assert "cannot load the op library" in refused(source, "--op-library", source)
    assert "too large" in refused(source, "--shape", "x=2000000000,2000000000", names="'x'")
    assert "axes" in refused(source, "--shape", "x=" + "1," * 70, names="'x'")
    refused(source, "--bisect", "--no-verify", names="--bisect needs")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": np.ones((3, 2))}, "'x' is float64[3,2], but the model takes float32[2,3]"),
        ({"x": np.full((2, 3), "a")}, "but the model takes float32"),
        ({"x": np.ones((2, 3), complex)}, "complex128"),
        ({"y": np.ones((2, 3))}, "no input 'y'; its inputs are x"),
        ({"x": np.full((2, 3), b"a", object)}, "give strings as JSON"),
        ({}, "holds no arrays"),
    ],
)
def test_samples_that_do_not_fit(arrays, cause, tmp_path, write, refused):
    np.savez(tmp_path / "samples.npz", **arrays)
    samples = tmp_path / "samples.npz"
    assert cause in refused(write("graph.pb", BINARY), "--samples", samples, names=samples)


def test_samples_that_cannot_be_read(tmp_path, write, refused):
    source, samples = write("graph.pb", BINARY), tmp_path / "samples.npz"
    assert "cannot read" in refused(source, "--samples", samples, names=samples)
    np.savez(samples, x=np.ones((2, 3)))
    write("samples.npz", samples.read_bytes()[:-30])
    assert "cut short" in refused(source, "--samples", samples, names=samples)
    with zipfile.ZipFile(samples, "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x01")
    assert "cannot read" in refused(source, "--samples", samples, names=samples)


DATA = "variables/variables.data-00000-of-00001"


@pytest.mark.parametrize(
    ("name", "keep", "cause"),
    [
        ("variables/variables.index", None, "variables.index is missing"),
        ("variables/variables.index", 50, "variables.index is truncated"),
        (DATA, None, "variables.data-* is missing"),
        (DATA, 100, "variables.data-* is truncated"),
        (DATA, -1, "variables.data-* is truncated"),
        ("saved_model.pb", 1000, "saved_model.pb: truncated"),
    ],
)
def test_saved_model_that_was_not_copied_whole(name, keep, cause, saved, tmp_path, refused):
    model = shutil.copytree(saved, tmp_path / "model")
    if keep is None:
        (model / name).unlink()
    else:
        (model / name).write_bytes((model / name).read_bytes()[:keep])
    assert cause in refused(model, "--no-verify")


def test_tf1_variables_that_lack_one_byte(tmp_path):
    with building(), v1.Session() as session:
        x = feed("x")
        y = x * v1.Variable(2.0, name="last")
        v1.Variable([b"a" * 200, b""], name="first")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": y})
    assert main(["optimize", str(tmp_path / "model"), str(tmp_path / "whole"), "--no-verify"]) == 0
    os.truncate(tmp_path / "model" / DATA, (tmp_path / "model" / DATA).stat().st_size - 1)
    with pytest.raises(ValueError, match="it has 210 of 211 bytes"):
        tf_jit_passes.optimize_saved_model(tmp_path / "model", tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("GRAPH.PBTXT", TEXT),
        ("crlf.pbtxt", TEXT.replace("\n", "\r\n")),
        ("cr.pbtxt", f"# A comment ends with its line.\n{TEXT}".replace("\n", "\r")),
        ("bom.pbtxt", "\ufeff" + TEXT),
        ("text named.pb", TEXT),
        ("modèle à moi.PB", BINARY),
        ("saved_model.pb", BINARY),
    ],
)
def test_other_spellings_give_the_same_graph(name, content, tmp_path, write):
    def optimized(source):
        target = tmp_path / "dossier é" / source.name
        assert main(["optimize", str(source), str(target), "--no-cost-model", "--no-verify"]) == 0
        return target.read_bytes()

    expected = v1.GraphDef.FromString(optimized(write("plain.pb", BINARY)))
    found = optimized(write(name, content))
    assert expected.library.function
    assert expected == (
        v1.GraphDef.FromString(found) if content == BINARY else text_format.Parse(found, v1.GraphDef())
    )


def test_saved_model_in_a_folder_with_spaces_and_accents(saved, tmp_path, capsys, refused):
    source = shutil.copytree(saved, tmp_path / "mon modèle (v2)")
    assert main(["optimize", str(source), str(tmp_path / "déjà vu")]) == 0
    assert main(["verify", str(source), str(tmp_path / "déjà vu")]) == 0
    assert "Verified: serving_default" in capsys.readouterr().out
    assert "wildcard" in refused(source.rename(tmp_path / "model [v2]"))


CUSTOM_OP = """
void *TF_NewStatus(void), *TF_NewOpDefinitionBuilder(const char*);
void *TF_NewKernelBuilder(const char*, const char*, void*, void (*)(void*, void*), void*);
void TF_OpDefinitionBuilderAddInput(void*, const char*), TF_OpDefinitionBuilderAddOutput(void*, const char*);
void TF_OpDefinitionBuilderSetShapeInferenceFunction(void*, void (*)(void*, void*));
void TF_ShapeInferenceContextSetUnknownShape(void*, void*);
void TF_RegisterOpDefinition(void*, void*), TF_RegisterKernelBuilder(const char*, void*, void*);
void TF_GetInput(void*, int, void**, void*), TF_SetOutput(void*, int, void*, void*);

static void echo(void* kernel, void* context) {
  void *tensor, *status = TF_NewStatus();
  TF_GetInput(context, 0, &tensor, status);
  TF_SetOutput(context, 0, tensor, status);
}

__attribute__((constructor)) static void add_op(void) {
  void *status = TF_NewStatus(), *op = TF_NewOpDefinitionBuilder("CustomEcho");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("CustomEcho", TF_NewKernelBuilder("CustomEcho", "CPU", 0, echo, 0), status);
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_unknown_op_passes_through_and_its_library_makes_it_run(tmp_path, write, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    links = [*tf.sysconfig.get_link_flags(), "-l:libtensorflow_cc.so.2"]
    subprocess.run(["cc", "-shared", "-fPIC", write("op.c", CUSTOM_OP), "-o", "op.so", *links], check=True)
    write("graph.pbtxt", TEXT + 'node { name: "y" op: "CustomEcho" input: "a3" }')
    assert main(["optimize", "graph.pbtxt", "out.pbtxt", "--no-cost-model"]) == 0
    assert "y not verified: it needs the op CustomEcho" in capsys.readouterr().out
    assert main(["verify", "graph.pbtxt", "out.pbtxt", "--op-library", "op.so"]) == 0
    assert "y: same in 1 call" in capsys.readouterr().out
    assert "cluster_" in Path("out.pbtxt").read_text()
    # The worker gets the library too, whoever has loaded it.
    monkeypatch.setattr(op_libraries, "_loaded", [])
    assert main(["bench", "graph.pbtxt", "--modes", "plain", "--seconds", "0.01"]) == 0


def test_unknown_op_passes_through_a_saved_model(tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: chain(tf.math.digamma(chain(x, "a")), "b"), [tf.TensorSpec((2, 3))])
    tf.saved_model.save(module, tmp_path / "in", module.f)

    def rename(folder, old, new):
        path = tmp_path / folder / "saved_model.pb"
        path.write_bytes(path.read_bytes().replace(old, new))

    rename("in", b"Digamma", b"Unheard")
    assert tf_jit_passes.optimize_saved_model(
        tmp_path / "in", tmp_path / "out", cost_model=False
    ).report.cluster_count
    for folder in ("in", "out"):
        rename(folder, b"Unheard", b"Digamma")
    assert tf_jit_passes.verify(tmp_path / "in", tmp_path / "out").verdict == tf_jit_passes.Verdict.SAME


def calling(callees):
    """A graph that calls f0, where each function calls the one that `callees` gives it."""

    def call(name, source):
        return f"""name: "call" op: "PartitionedCall" input: "{source}"
            attr {{ key: "f" value {{ func {{ name: "{name}" }} }} }}
            attr {{ key: "Tin" value {{ list {{ type: DT_FLOAT }} }} }}
            attr {{ key: "Tout" value {{ list {{ type: DT_FLOAT }} }} }}"""

    functions = (
        f"""function {{ signature {{ name: "{name}" input_arg {{ name: "x" type: DT_FLOAT }}
                                     output_arg {{ name: "y" type: DT_FLOAT }} }}
            {f"node_def {{ {call(callee, 'x')} }}" if callee else ""}
            ret {{ key: "y" value: "{"call:output:0" if callee else "x"}" }} }}"""
        for name, callee in callees.items()
    )
    return f"{TEXT} node {{ {call('f0', 'a3')} }} library {{ {' '.join(functions)} }}"


@pytest.mark.parametrize("callees", [{"f0": "f0"}, {"f0": "f1", "f1": "f0"}])
def test_recursive_functions_do_not_hang(callees, tmp_path, write, capsys):
    assert main(["optimize", str(write("graph.pbtxt", calling(callees))), str(tmp_path / "out")]) == 0
    assert "not verified: its function 'f0' is recursive" in capsys.readouterr().out
    library = text_format.Parse((tmp_path / "out").read_text(), v1.GraphDef()).library
    assert callees.keys() <= {function.signature.name for function in library.function}


def test_nesting_limit(tmp_path, write, refused):
    def nested(depth):
        return write("graph.pbtxt", calling({f"f{n}": n + 1 < depth and f"f{n + 1}" for n in range(depth)}))

    assert "nests others 65 deep, and the limit is 64" in refused(nested(limits.NESTING + 1))
    assert main(["optimize", str(nested(limits.NESTING)), str(tmp_path / "out")]) == 0


def test_size_limits(write, refused, monkeypatch):
    huge = write("huge.pb", b"")
    os.truncate(huge, 2**40)  # Sparse. Reading it would run out of memory.
    assert "protobuf's limit is 2,147,483,647" in refused(huge)
    source = write("graph.pb", BINARY)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "NODES", 4)
        assert "has 5 nodes, and the limit is 4" in refused(source)
    monkeypatch.setattr(limits, "MESSAGE_BYTES", len(BINARY))
    assert "the optimized model would pass protobuf's limit" in refused(source, "--no-cost-model")
