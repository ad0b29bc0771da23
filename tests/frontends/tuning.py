"""What the tests of tuning share."""

import itertools

from tf_jit_passes.protos.report_pb2 import Candidate
from tf_jit_passes.tuning import search
from tf_jit_passes.tuning.duel import DuelResult, take_pair


def rig(monkeypatch, winners):
    """Real turns are taken, but the duels with these numbers are won, and no final time overturns them.

    The untouched graph challenges in duel 0, and the whole cluster in duel 1. No other plan is tried.
    """
    numbers = itertools.count()

    def duel(incumbent, challenger):
        return DuelResult(next(numbers) in winners, take_pair(incumbent, challenger, 0).speedup)

    monkeypatch.setattr(search, "duel", duel)
    monkeypatch.setattr(search, "is_slower", lambda speedup: False)
    monkeypatch.setattr(search, "moves", lambda questions: [search.Move("clustering", "", "whole")])
    monkeypatch.setattr(search, "_FINAL_PAIRS", 3)


def kept(report):
    (name,) = (c.name for c in report.tuning.candidates if c.outcome == Candidate.KEPT)
    return name
