"""The table by which a padded call finds its bucket, or is sent to the original ops."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

NEVER = 2**62


class Route(NamedTuple):
    """For the calls whose sizes lie between `least` and `most`."""

    least: Sequence[int]
    most: Sequence[int]
    # Where the product of a call's sizes is below this, the original ops are faster. It may be `NEVER`.
    least_volume: int


class Routes(NamedTuple):
    """A call takes the first route that fits it. Each has a size for each of `names`."""

    names: Sequence[str]
    routes: Sequence[Route]

    def refuses(self, sizes: Mapping[str, int]) -> bool:
        """Whether a call is known to run the original ops. That is not known unless it has all the names."""
        if not all(name in sizes for name in self.names):
            return False
        own = [sizes[name] for name in self.names]
        for least, most, least_volume in self.routes:
            if all(a <= n <= b for a, n, b in zip(least, own, most, strict=True)):
                return math.prod(own) < least_volume
        return True
