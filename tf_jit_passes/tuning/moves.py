"""The changes to the answers that the search tries, in order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tf_jit_passes.passes.core import Question

Answers = Mapping[tuple[str, str], str]

_CLUSTERING, _WHOLE = "clustering", "whole"


class Move(NamedTuple):
    kind: str
    detail: str
    answer: str

    def __str__(self) -> str:
        return f"{self.kind} {self.detail}".strip() + f": {self.answer}"

    def applied(self, answers: Answers) -> Answers:
        kept = {key: answer for key, answer in answers.items() if self.detail or key[0] != self.kind}
        return {**kept, (self.kind, self.detail): self.answer}


WHOLE, NO_CLUSTER = Move(_CLUSTERING, "", _WHOLE), Move(_CLUSTERING, "", "none")
AROUND_KERNELS = Move(_CLUSTERING, "", "around_kernels")


def with_timed(answers: Answers, questions: Iterable[Question]) -> Answers:
    """With the answers that came from timing kernels, so that a run without a timer decides alike."""
    return {**{(q.kind, q.detail): q.answer for q in questions if q.is_timed}, **answers}


def moves(questions: Sequence[Question]) -> Iterator[Move]:
    """The boldest first: the way of clustering, then whole kinds, then single questions, each by stake."""
    by_kind: dict[str, list[Question]] = defaultdict(list)
    for question in questions:
        by_kind[question.kind].append(question)
    for kind in sorted(by_kind, key=lambda kind: (kind != _CLUSTERING, -sum(q.stake for q in by_kind[kind]))):
        others = dict.fromkeys(option for q in by_kind[kind] for option in q.options if option != q.answer)
        yield from (Move(kind, "", option) for option in sorted(others, key=lambda option: option != _WHOLE))
    for q in sorted(questions, key=lambda question: -question.stake):
        if q.detail and len(by_kind[q.kind]) > 1:
            yield from (Move(q.kind, q.detail, option) for option in q.options if option != q.answer)
