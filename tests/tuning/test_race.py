"""The default race, on made-up times and a fake clock."""

import itertools

import numpy as np
import pytest

from tests.support import python
from tf_jit_passes.models.model import CannotRun
from tf_jit_passes.protos.report_pb2 import Candidate, Tuning
from tf_jit_passes.tuning.deadline import Deadline
from tf_jit_passes.tuning.duel import short_duel
from tf_jit_passes.tuning.moves import NO_CLUSTER, WHOLE
from tf_jit_passes.tuning.race import Rules, race
from tf_jit_passes.tuning.variant import OutOfMemory
from tf_jit_passes.tuning.worker import model_worker, spare_worker


class Space:
    """Each plan has its seconds, or an error to raise when it is loaded. Equal seconds mean equal graphs."""

    calls = ("serve",)

    def __init__(self, **plans):
        self.plans, self.now, self.loaded, self.alive, self.most_alive = plans, 0.0, [], set(), 0

    def build(self, answers):
        self.now += 1
        return Variant(self, name_of(answers))

    def race(self, budget=100, kept_because=""):
        return race(
            self, Deadline(budget, lambda: self.now), lambda: Rules([WHOLE, NO_CLUSTER], kept_because)
        )


class Variant:
    questions = ()

    def __init__(self, space, name):
        self.space, self.name, self.digest = space, name, repr(space.plans[name])

    def load(self):
        space = self.space
        if isinstance(space.plans[self.name], BaseException):
            raise space.plans[self.name]
        space.loaded.append(self.name)
        space.alive.add(self.name)
        space.most_alive = max(space.most_alive, len(space.alive))

    def turn(self):
        return [self.space.plans[self.name]]

    def free(self):
        self.space.alive.discard(self.name)


def name_of(answers):
    return "untouched" if answers is None else answers.get(("clustering", ""), "estimated")


@pytest.mark.parametrize("seconds", list(itertools.permutations([1, 2, 3, 4])), ids=str)
def test_the_fastest_is_kept_and_both_times_are_its_own(seconds):
    space = Space(**dict(zip(["untouched", "estimated", "whole", "none"], seconds, strict=True)))
    found = space.race()
    assert space.plans[name_of(found.answers)] == 1 and space.most_alive == 3
    assert [c.outcome for c in found.tuning.candidates].count(Candidate.KEPT) == 1
    assert [c.speedup for c in found.tuning.candidates] == pytest.approx([seconds[0] / s for s in seconds])
    (timing,) = found.tuning.timings
    expected = (1e6, 0) if found.answers is None else (1e6 * seconds[0], 1e6)
    assert (timing.untouched_microseconds, timing.tuned_microseconds) == expected


def test_a_rewritten_plan_that_is_level_with_the_original_stays():
    """That is what keeps a model frozen when only its clusters lose."""
    assert name_of(Space(untouched=1, estimated=2, whole=3, none=1.01).race().answers) == "none"


@pytest.mark.parametrize("kept_because", ["", "a flag"])
def test_a_plan_whose_reported_times_are_slower_goes_even_if_its_duel_was_unclear(monkeypatch, kept_because):
    turns = [[1.08], [0.99], [1.08]]
    wins, _ = short_duel(itertools.cycle(turns).__next__, lambda: [1])
    assert not wins
    plan = itertools.cycle(turns)
    monkeypatch.setattr(Variant, "turn", lambda self: [1] if self.name == "untouched" else next(plan))
    found = Space(untouched=1, estimated=2, whole=2, none=2).race(kept_because=kept_because)
    assert found.answers == ({} if kept_because else None)
    assert found.tuning.candidates[0].detail == kept_because
    assert found.tuning.candidates[1].speedup == pytest.approx(1 / 1.08)


def test_the_rules_can_bar_the_original():
    found = Space(untouched=1, estimated=2, whole=3, none=4).race(kept_because="a flag")
    assert (found.answers, found.tuning.speedup, found.tuning.candidates[0].detail) == ({}, 0.5, "a flag")


def test_a_graph_that_was_seen_or_that_fails_is_not_timed():
    space = Space(untouched=3, estimated=2, whole=2, none=CannotRun("it differs"))
    found = space.race()
    assert (found.answers, space.loaded) == ({}, ["untouched", "estimated"])
    assert found.tuning.candidates[-1].detail == "it differs"


def test_a_winner_that_fails_later_gives_way_to_the_original_if_that_beat_the_others():
    found = Space(untouched=2, estimated=3, whole=1, none=4).race()
    assert found.fall_back("it differs") and found.answers is None


def test_when_time_runs_out_the_original_has_been_tried():
    found = Space(untouched=2, estimated=3, whole=1, none=4).race(budget=2)
    assert (found.answers, found.tuning.ending) == (None, Tuning.OUT_OF_TIME)


@pytest.mark.parametrize("fault", [KeyboardInterrupt, OutOfMemory])
def test_ctrl_c_or_a_full_memory_is_no_verdict(fault):
    with pytest.raises(fault):
        Space(untouched=2, estimated=fault()).race()


@pytest.mark.parametrize("seconds, fewest_pairs", [(1, 3), (0.01, 8)])
def test_a_short_duel_is_quick_when_clear_and_seldom_won_by_noise(seconds, fewest_pairs):
    for speedup in (0.5, 2):
        wins, pairs = short_duel(lambda: [seconds * speedup], lambda: [seconds])  # noqa: B023
        assert (wins, len(pairs)) == (speedup > 1, fewest_pairs)
    rng = np.random.default_rng(0)

    def wins(speedup):
        timers = [lambda s=s: [seconds * s * rng.lognormal(0, 0.05)] for s in (speedup, 1)]
        return sum(short_duel(*timers)[0] for _ in range(400))

    assert wins(1) <= 20 and wins(1.15) >= 380


@pytest.mark.parametrize("slow_plan, slow_turns", itertools.product(["untouched", "whole"], range(1, 4)))
def test_a_plans_slow_moment_decides_no_race_of_quick_calls(monkeypatch, slow_plan, slow_turns):
    space = Space(untouched=0.009, estimated=0.0095, whole=0.0065, none=0.0095)
    factors = itertools.chain([1.5] * slow_turns, itertools.repeat(1))

    def turn(self):
        return [space.plans[self.name] * (next(factors) if self.name == slow_plan else 1)]

    monkeypatch.setattr(Variant, "turn", turn)
    found = space.race()
    assert name_of(found.answers) == "whole"
    reported = [candidate.speedup for candidate in found.tuning.candidates]
    assert reported == pytest.approx([1, 9 / 9.5, 9 / 6.5])


FAULTS = """
import ctypes, resource
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
for size in (24 << 20, 40 << 20):
    for _ in range(3):
        before, block = resource.getrusage(resource.RUSAGE_SELF).ru_minflt, ctypes.c_void_p(libc.malloc(size))
        ctypes.memset(block, 1, size)
        libc.free(block)
    print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before > 10)
"""


def test_a_worker_starts_early_and_takes_the_page_faults_that_users_take():
    with spare_worker():
        worker = model_worker((), None)
    assert worker.process is None, "it was the spare one, which ends with its block"
    limits = {name: value for name, value in worker._environment.items() if value}
    assert python("-c", FAULTS, **limits).stdout.split() == ["False", "True"]
