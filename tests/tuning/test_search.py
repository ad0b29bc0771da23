"""The duel and the search, on made-up times and a fake clock."""

import itertools

import numpy as np
import pytest

from tf_jit_passes.models.model import CannotRun
from tf_jit_passes.passes.core.choices import Choices
from tf_jit_passes.protos.report_pb2 import Candidate, Tuning
from tf_jit_passes.tuning.deadline import Deadline
from tf_jit_passes.tuning.duel import duel
from tf_jit_passes.tuning.search import search


def wins(speedup, noise, count=400):
    """How many of so many duels the challenger wins. `noise` gives the factor for the n-th turn."""
    turns = itertools.count()

    def timer(seconds):
        return lambda: [seconds * noise(next(turns))]

    return sum(duel(timer(speedup), timer(1)).wins for _ in range(count))


@pytest.mark.parametrize("kind", ["wide", "spikes", "cooling", "second is faster"])
def test_noise_does_not_win(kind):
    rng = np.random.default_rng(0)
    noise = {
        "wide": lambda turn: rng.lognormal(0, 0.3),
        "spikes": lambda turn: rng.lognormal(0, 0.01) * (5 if rng.random() < 0.3 else 1),
        "cooling": lambda turn: 0.95 ** (turn % 2000),
        "second is faster": lambda turn: 1 - 0.3 * (turn % 2),
    }[kind]
    # The two tests together promise at most one in 400.
    assert wins(1, noise, 2000) <= 5


def test_a_real_gain_wins_through_noise_and_a_negligible_one_does_not():
    rng = np.random.default_rng(0)
    assert wins(1.15, lambda turn: rng.lognormal(0, 0.05)) >= 390
    assert wins(1.01, lambda turn: 1) == 0


def test_a_lucky_streak_is_not_confirmed_and_a_clear_loser_goes_early():
    lucky = itertools.chain([[0.5]] * 7, itertools.repeat([1.0]))
    assert not duel(lambda: [1.0], lambda: next(lucky)).wins
    assert duel(lambda: [1.0], iter([[2.0]] * 3).__next__) == (False, 0.5)


def test_every_shape_counts():
    assert not duel(lambda: [100.0, 1.0], lambda: [80.0, 2.0]).wins
    assert duel(lambda: [100.0, 1.0], lambda: [100.0, 0.5]).wins


class SearchSpace:
    """A model with two folds, and a lowering that is asked about only in one whole cluster."""

    calls = ("serve",)

    def __init__(self, untouched=10.0, broken=(), on_build=lambda answers: None):
        self.untouched, self.broken, self.on_build = untouched, broken, on_build
        self.now, self.loaded, self.alive = 0.0, [], set()

    def build(self, answers):
        self.now += 1
        self.on_build(answers)
        return Variant(self, answers)

    def search(self, budget=1000, **how):
        return search(self, Deadline(budget, lambda: self.now), **how)


class Variant:
    def __init__(self, space, answers):
        self.space, choices = space, Choices(answers)
        way = choices.pick("clustering", "", ["estimated", "none", "whole"], 0)
        small, large = (choices.pick("fold", d, ["on", "off"], s) for d, s in [("small", 1), ("large", 9)])
        lowered = choices.pick("lower", "3x3", ["off", "on"], 5) if way == "whole" else "off"
        choices.pick("idle", "", ["on", "off"], 0)
        self.questions = list(choices.asked.values())
        self.name = "untouched" if answers is None else f"{way} {small} {large} {lowered}"
        self.digest = self.name.encode()
        seconds = {"estimated": 8, "none": 9, "whole": 7}[way] - (lowered == "on") - (small == "off")
        self.seconds = space.untouched if answers is None else seconds + 3 * (large == "off")

    def load(self):
        self.space.loaded.append(self.name)
        self.space.alive.add(self)
        if any(self.name.startswith(prefix) for prefix in self.space.broken):
            raise CannotRun("it differs")

    def turn(self):
        self.space.now += 0.01
        return [self.seconds]

    def free(self):
        self.space.alive.discard(self)


def outcomes(found):
    return {c.name: Candidate.Outcome.Name(c.outcome) for c in found.tuning.candidates}


def test_it_follows_new_questions_and_times_no_graph_twice():
    space = SearchSpace()
    found = space.search()
    assert found.answers == {("clustering", ""): "whole", ("lower", ""): "on", ("fold", "small"): "off"}
    assert space.loaded[:4] == ["untouched", "estimated on on off", "whole on on off", "none on on off"]
    assert len(set(space.loaded)) == len(space.loaded)
    assert {variant.name for variant in space.alive} == {"untouched", "whole off on on"}
    assert found.tuning.ending == Tuning.ALL_TRIED
    (kept,) = (c for c in found.tuning.candidates if c.outcome == Candidate.KEPT)
    assert (kept.speedup, found.tuning.speedup) == pytest.approx((2, 2))
    assert found.tuning.timings[0].tuned_microseconds == 5e6


def test_the_untouched_graph_is_kept_when_it_is_the_fastest_and_allowed():
    assert SearchSpace(untouched=1).search().answers is None
    found = SearchSpace(untouched=1).search(may_keep_untouched=False)
    assert found.answers and outcomes(found)["untouched"] == "REJECTED"


@pytest.mark.parametrize("may_keep_untouched", [True, False])
def test_a_winner_that_is_slower_in_the_final_turns_gives_way(monkeypatch, may_keep_untouched):
    """The untouched graph loses its duel in a slow spell, which is over once the last candidate is built."""
    usual, space = SearchSpace(), SearchSpace()
    usual.search()
    turn = Variant.turn

    def after_the_spell(self):
        return [4.0] if self.name == "untouched" and space.loaded == usual.loaded else turn(self)

    monkeypatch.setattr(Variant, "turn", after_the_spell)
    found = space.search(may_keep_untouched=may_keep_untouched)
    assert (found.answers is None) == may_keep_untouched
    assert list(outcomes(found).values()).count("KEPT") == 1
    (timing,) = found.tuning.timings
    assert (timing.untouched_microseconds, timing.tuned_microseconds) == (
        4e6,
        0 if may_keep_untouched else 5e6,
    )


def test_a_wrong_candidate_is_never_built_on():
    found = SearchSpace(broken=["whole"]).search()
    assert found.answers == {("fold", "small"): "off"}
    assert outcomes(found)["clustering: whole"] == "REJECTED"
    assert SearchSpace(broken=["whole", "estimated", "none"]).search().answers is None


def test_a_failed_verification_falls_back_along_the_incumbents():
    found = SearchSpace().search()
    earlier = [incumbent.answers for incumbent in found.incumbents[1:]]
    seen = []
    while found.fall_back("it differs"):
        seen.append(found.answers)
    assert seen == [*earlier, None]
    assert not found.tuning.timings


@pytest.mark.parametrize("budget", [0.5, 2.03, 3.2, 5])
def test_the_budget_is_kept(budget):
    space = SearchSpace()
    found = space.search(budget)
    assert found.tuning.ending == Tuning.OUT_OF_TIME
    # A fake build takes a second and cannot be stopped.
    assert space.now <= max(budget + 0.01, 2)
    assert bool(found.notes()) == (budget < 3)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interruption_or_a_failing_pass_keeps_the_best_so_far(fault):
    def fail(answers):
        if answers and answers != {("clustering", ""): "whole"}:
            raise fault

    found = SearchSpace(on_build=fail).search()
    assert found.answers == {("clustering", ""): "whole"}
    assert (found.tuning.ending == Tuning.INTERRUPTED) == (fault is KeyboardInterrupt)


def test_estimates_that_were_seen_to_differ_are_not_the_last_resort():
    found = SearchSpace(broken=["whole", "estimated", "none"]).search(may_keep_untouched=False)
    assert found.answers is None and found.notes() == ["The estimated plan was rejected: it differs"]
