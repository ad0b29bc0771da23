import tensorflow as tf

from tests.support import building, chain, feed, optimize
from tf_jit_passes.protos.report_pb2 import Report, Tuning
from tf_jit_passes.report.summary import summary


def test_it_gives_clusters_share_reasons_guess_and_flag():
    with building() as graph:
        tf.strings.as_string(chain(feed("image", [None, 8]), "a"))
    report = optimize(graph).report
    lines = summary(report).splitlines()
    assert lines[0] == "Not timed, so the speed-up is unknown"
    assert lines[1] == f"1 cluster, {report.compiled_share:.0%} of the estimated work compiled"
    assert 0 < report.compiled_share < 1
    assert abs(report.compiled_share + sum(group.share for group in report.reasons) - 1) < 1e-9
    assert "XLA cannot compile it: 1 op (AsString)" in lines[3]
    assert any("--shape image=1,8" in line for line in lines)
    assert lines[-2] == "TensorFlow Serving needs --xla_cpu_compilation_enabled=true"
    assert lines[-1].startswith("Next, try --samples: ")


def test_without_clusters_serving_needs_no_flag():
    with building() as graph:
        tf.negative(feed())
    assert summary(optimize(graph).report).endswith("TensorFlow Serving needs no flag")


def test_it_gives_rewrites_and_measured_timings():
    report = Report(plan={"rewrites": [{"kind": "fold_scale"}, {"kind": "freeze"}, {"kind": "freeze"}]})
    report.tuning.MergeFrom(Tuning(candidates=[{}, {}], seconds=9, ending="OUT_OF_TIME", speedup=2.5))
    report.tuning.timings.add(call="serving_default", untouched_microseconds=2000, tuned_microseconds=800)
    assert summary(report).splitlines()[:2] == [
        "Faster: 2.50x, from 2.00 ms to 800 µs a call (timed 2 plans in 9 s, until the budget ran out)",
        "Rewrites: freeze (2), fold_scale (1)",
    ]
    report.tuning.timings.add(call="norm", untouched_microseconds=20, tuned_microseconds=8)
    first, second, *_ = summary(report).splitlines()
    assert "from 200 µs to 80 µs a call, as the mean of 2" in first
    assert second == "  serving_default: 2.50x, 2.00 ms to 800 µs"
    report.tuning.speedup = 1.01
    assert summary(report).startswith("No faster: 1.01x")
    report.plan.untouched = True
    assert summary(report).startswith("Nothing was faster")


def test_a_mix_has_one_figure_with_its_p95_and_a_line_for_each_size():
    report = Report(tuning=Tuning(candidates=[{}, {}], seconds=9, speedup=2))
    for call, before, after, share in [("x=1", 1000, 400, 0.9), ("x=8", 11_000, 6400, 0.1)]:
        report.tuning.timings.add(
            call=call, untouched_microseconds=before, tuned_microseconds=after, share=share
        )
    first, *sizes = summary(report).splitlines()[:3]
    assert "2.00 ms to 1.00 ms a request over the whole mix, and p95 from 11.0 ms to 6.40 ms" in first
    assert sizes == ["  x=1: 2.50x, 1.00 ms to 400 µs", "  x=8: 1.72x, 11.0 ms to 6.40 ms"]
