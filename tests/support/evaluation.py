"""Options that make `shortlist.evaluate` fast on the synthetic shop."""

from tests.support.logs import FAST_FIT_OPTIONS

FAST_EVALUATION_OPTIONS = FAST_FIT_OPTIONS | {"horizon": "14d", "ablations": False}
