"""The measures of a comparison within a budget, on results whose errors are known."""

import numpy as np
import pytest
import tensorflow as tf

from tf_jit_passes import Verdict
from tf_jit_passes.verification.accuracy import Call, judge_accuracy
from tf_jit_passes.verification.session import CallResult


def call(expected, actual, x=0.0):
    return Call({"x": np.float32(x)}, *(CallResult({"y": np.array(y)}) for y in (expected, actual)))


def test_error_cosine_and_top_choice():
    (found,) = judge_accuracy([call([[3.0, 4.0], [3.0, 4.0]], [[3.0, 4.0], [4.0, 3.0]])], [], 0.5).accuracies
    assert (found.error, found.cosine, found.same_top_choice) == pytest.approx((0.2, 0.96, 0.5))


@pytest.mark.parametrize(
    ("calls", "is_within"),
    [
        ([call([1.0, 1.0], [1.04, 0.96])], True),
        ([call([1.0], [1.0])] * 9 + [call([1.0], [1.1])], False),
        ([call([1.0], [1.0])] * 2 + [call([1e-4], [1e-3])], True),
        ([call([-1e4, 1.0], [-1e4, 1.5])], False),
        ([call([1.0, 1.0], [1.0, np.nan])], False),
        ([call([1.0, np.inf], [1.0, 1e30])], False),
        ([call([1.0, np.inf], [np.nan, np.nan], x=np.inf)], True),
        ([call([1.0, np.nan], [1.0, 0.0], x=np.nan)], False),
        ([call(range(25), [*range(24), 0])], True),
        ([call(range(10), [*range(9), 0])], False),
        ([call([1.0], [1.0, 1.0])], False),
    ],
    ids=[
        *("close", "the worst call counts", "near zero by chance", "a mask excuses nothing", "new NaN"),
        *("lost infinity", "bad input spreads", "bad input vanishes", "few labels", "many labels", "shape"),
    ],
)
def test_what_a_budget_allows(calls, is_within):
    assert judge_accuracy(calls, [], 0.05).verdict == (Verdict.SAME if is_within else Verdict.DIFFERENT)


def test_made_up_inputs_must_keep_their_errors_and_be_roughly_right():
    sampled = [call([1.0], [1.0])]
    failed = CallResult({}, tf.errors.InvalidArgumentError(None, None, "out of range"))
    others = [call([1.0], [1.2]), call([1.0], [2.0]), sampled[0]._replace(expected=failed)]
    verdicts = [judge_accuracy(sampled, [other], 0.05).verdict for other in others]
    assert verdicts == [Verdict.SAME, Verdict.DIFFERENT, Verdict.DIFFERENT]


def test_where_the_samples_fail_the_budget_holds_for_made_up_inputs():
    failed = CallResult({}, tf.errors.InvalidArgumentError(None, None, "out of range"))
    assert judge_accuracy([Call({}, failed, failed)], [call([1.0], [1.2])], 0.05).verdict == Verdict.DIFFERENT
