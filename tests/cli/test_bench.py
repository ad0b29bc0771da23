"""`bench`."""

import json

import pytest
import tensorflow as tf

from tests.support import building, feed
from tf_jit_passes.cli import bench, exit_codes
from tf_jit_passes.cli.main import main
from tf_jit_passes.frontends.stored.bench import Row, mix_rows


def write(path, offset):
    """XLA has no kernel for the strings in it."""
    with building() as graph:
        text = tf.strings.as_string(feed(shape=(None, 3)) + offset)
        tf.strings.to_number(text, name="y")
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return str(path)


def test_a_refusal_and_a_wrong_model_are_rows(tmp_path, capsys):
    models = write(tmp_path / "first.pb", 1.0), write(tmp_path / "wrong.pb", 2.0)
    flags = "--modes jit_compile --shape x=2,3 --shape x=4,3 --callers 2 --seconds 0.01 --json"
    assert main(["bench", *models, *flags.split()]) == exit_codes.DIFFERENT
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["call"] for row in rows] == ["y x=2,3"] * 3 + ["y x=4,3"] * 3
    plain, compiled, wrong = rows[3:]
    assert (plain["speedup"], plain["difference"], plain["failure"]) == (1, None, None)
    assert plain["calls"] >= 6 and plain["first_call"] > 0 and plain["p99"] >= plain["median"] > 0
    assert compiled["median"] is None and "unsupported operations" in compiled["failure"]
    assert wrong["model"] == models[1] and wrong["difference"] == "y differs by up to 1"


def test_the_table():
    rows = [
        Row("serve x=1", "model", "plain", 1.5, 0.002, 0.00315, 1234.5, 1.0),
        Row("serve x=1", "model", "auto", failure="it crashed\x1b"),
    ]
    assert list(bench._table("serve x=1", rows))[1:] == [
        "              median ms   p99 ms   calls/s   first call ms   speed-up",
        "model              2.00     3.15     1,234           1,500       1.00",
        "  with auto   fails: 'it crashed\\x1b'",
    ]


def test_the_whole_mix_weighs_each_size_by_its_share():
    times = {"model": (0.001, 0.011), "fast": (0.0004, 0.0064), "broken": (0.0001, None)}
    rows = [
        Row(f"x={index}", model, "plain", median=own[index], share=share)
        for index, share in enumerate((0.9, 0.1))
        for model, own in times.items()
    ]
    assert list(bench._mix_table(mix_rows(rows))) == [
        "The whole mix",
        "        mean ms   p95 ms   speed-up",
        "model      2.00     11.0       1.00",
        "fast       1.00     6.40       2.00",
    ]


def test_bad_arguments(tmp_path, capsys):
    assert main(["bench", str(tmp_path / "missing")]) == exit_codes.BAD_INPUT
    assert main(["bench", "model", "--seconds", "0"]) == exit_codes.BAD_INPUT
    with pytest.raises(SystemExit):
        main(["bench", "model", "--modes", "turbo"])
    errors = capsys.readouterr().err
    assert all(text in errors for text in ("no such file", "must be positive", "'turbo' is none of"))
