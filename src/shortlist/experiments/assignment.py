"""Deterministic assignment of users to arms, from the experiment file and the user id alone."""

from bisect import bisect_right
from hashlib import sha256
from itertools import accumulate
from struct import unpack_from

from shortlist.experiments.design import OUTSIDE_ARM, Experiment


class ArmAssigner:
    """A callable that maps a user id to an arm of `experiment`, or to `OUTSIDE_ARM`.

    One part of the hash selects the arm, and another decides whether the user is enrolled. Raising
    `traffic` therefore does not reassign enrolled users.
    """

    def __init__(self, experiment: Experiment) -> None:
        shares = dict(sorted(experiment.shares.items()))
        self._arms, self._salt = list(shares), experiment.salt
        self._boundaries = [share * 2**64 for share in accumulate(shares.values())][:-1]
        self._traffic_threshold = experiment.traffic * 2**64

    def __call__(self, user_id: str) -> str:
        digest = sha256(f"{self._salt}:{user_id}".encode()).digest()
        arm_hash, traffic_hash = unpack_from(">QQ", digest)
        if traffic_hash >= self._traffic_threshold:
            return OUTSIDE_ARM
        return self._arms[bisect_right(self._boundaries, arm_hash)]
