"""Classifies event types and ratings as targets, weaker positives, impressions or negatives."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from shortlist.errors import ShortlistError
from shortlist.io.layouts import normalize_name
from shortlist.kernels.arrays import Floats

type TypeCategory = Literal[
    "purchase", "consumption", "browsing", "impression", "reversal", "dislike"
]
NEGATIVE_CATEGORIES = ("dislike", "reversal")
NON_POSITIVE_CATEGORIES = (*NEGATIVE_CATEGORIES, "impression")

# Reserved type indexes for live negative events whose type is not in the log. They cannot collide
# with a log's type indexes, because a log has at most 200 types.
REMOVAL_TYPE_IDX, REVERSAL_TYPE_IDX, DISLIKE_TYPE_IDX = 253, 254, 255

_NOUN = """((item|product|article|order|content|video|movie|film|track|song|book|post|page|listing
    |recommendation|purchase|user)s?)"""
_LIST = "(cart|basket|bag|wishlist|watchlist|playlist|list|library|favou?rites?)"
_REMOVAL = f"""un(like|fav|favou?rite|follow|save|subscribe|install)(e?d)?
    |{_LIST}?{_NOUN}?(remove|delete)d?{_NOUN}?(from)?{_LIST}?"""
_LOAN = "rent(al|ed)?|borrow(ed)?|loan(ed)?|hired?|check(ed)?out"
# Each pattern matches a whole normalized name, with an optional `_NOUN` on either side.
_TYPE_PATTERNS: dict[TypeCategory, str] = {
    "dislike": """disliked?|hated?|thumbs?down|downvoted?|votedown|not?interest(ed)?|hide|hidden
        |block(ed)?|dismiss(ed)?|reject(ed)?|report(ed)?|swipeleft|negative(feedback)?""",
    "reversal": f"""refund(ed|s)?|return(ed|s)?|cancel(l?ed|lation)?|chargeback|skip(ped)?
        |{_REMOVAL}""",
    "impression": """impressions?|imp|shown?|display(ed)?|exposures?|exposed?|served|recommended
        |view(item|product)?list|listview(ed)?|viewpromotion|promotionviewed|(no|non|not|un)click(ed)?""",
    "purchase": """(inapp|ecommerce)?purchase[ds]?|buy|bought|order(ed|s)?|transactions?|sales?|sold
        |conversion|converted|book(ing|ed)|paid|pay(ment)?|rent(al|ed)?|borrow(ed)?
        |(order|checkout|purchase|payment)(completed?|placed)
        |(completed?|placed?)(order|checkout|purchase|payment)""",
    "consumption": """play(ed|s)?|watch(ed)?|listen(ed)?|read|stream(ed)?|download(ed)?
        |install(ed)?|completed?|finish(ed)?|liked?|loved?|thumbs?up|upvoted?|star(red)?
        |rat(ed?|ing)|review(ed)?|subscribed?|checkout""",
    "browsing": f"""view(ed|s)?|pv|click(ed|s)?|select(ed)?|open(ed)?|visit(ed)?|details?(view)?
        |fav|saved?|bookmark(ed)?|follow(ed)?|shared?|comment(ed)?|search(ed)?|add(ed)?
        |(add(ed)?{_NOUN}?(to|2)?|view)?{_LIST}(add|view)?(ed)?
        |(begin|start(ed)?|initiate)checkout|checkoutstarted|add(payment|shipping)info""",
}

_SCALE_QUANTILE = 0.999  # a few mistyped ratings must not extend the scale
_OUTLIER_QUANTILE = 0.98  # a value above twice this quantile is a sentinel, such as 99
_COMMON_MAX_RATINGS = (4, 5, 10)
_MIN_UNRATED_RATIO = 10  # the unrated marker's count / the lowest rating's count


class TypeClasses(NamedTuple):
    """A log's event types by class. The types in none of these lists are weaker positives."""

    targets: list[str]
    negatives: list[str]
    impressions: list[str]


@lru_cache(1024)
def categorize_type(name: str) -> TypeCategory | None:
    """Return the category of the event type `name`, or None if it is not a well-known type."""
    return next((key for key, pattern in _TYPE_PATTERNS.items() if _is_match(pattern, name)), None)


@lru_cache(1024)
def encode_negative_type(name: str) -> int:
    """Return the reserved type index for the negative type `name`.

    Dislikes, removals (of a cart item or a like) and other reversals have separate indexes.
    """
    if categorize_type(name) != "reversal":
        return DISLIKE_TYPE_IDX
    return REMOVAL_TYPE_IDX if _is_match(_REMOVAL, name) else REVERSAL_TYPE_IDX


def classify_types(
    types: Sequence[str],
    targets: Sequence[str],
    negatives: Sequence[str],
    ignored: Sequence[str] = (),
    is_common: Callable[[list[str]], bool] = bool,
) -> TypeClasses:
    """Classify a log's `types`, given the types declared as `targets`, `negatives` and `ignored`.

    `is_common` returns whether a list of types has enough users to be the default targets.
    """
    for option, names in (("target", targets), ("negative", negatives), ("ignored", ignored)):
        for name in names:
            if name not in types:
                raise ShortlistError(
                    f"no event has the {option} type {name!r}: choose from {list(types)}"
                    if types
                    else f"{option} {name!r} needs a 'type' column: add one, or give no {option}"
                )
    categories: dict[str, str | None] = {name: categorize_type(name) for name in types}
    purchases = [name for name in types if categories[name] == "purchase"]
    if any(_is_match(_LOAN, name) for name in purchases or types):  # a loan's return is neutral
        ignored = [*ignored, *(name for name in types if _is_match("return(ed|s)?", name))]
    categories |= dict.fromkeys(ignored, "impression") | dict.fromkeys(negatives, "dislike")
    negative_types = [name for name in types if categories[name] in NEGATIVE_CATEGORIES]
    impression_types = [name for name in types if categories[name] == "impression"]
    positive_types = [name for name in types if name not in negative_types + impression_types]
    invalid = [name for name in targets or types if name not in positive_types]
    if invalid and (targets or not positive_types):
        raise ShortlistError(
            f"the event type {invalid[0]!r} is a negative or an impression, and cannot be a "
            "target: give a log with positive events, or --column type= to ignore the types"
        )
    target_types = sorted(set(targets)) or _select_default_targets(positive_types, is_common)
    return TypeClasses(target_types, negative_types, impression_types)


def _is_match(pattern: str, name: str) -> bool:
    return bool(re.fullmatch(f"{_NOUN}?({pattern}){_NOUN}?", normalize_name(name), re.VERBOSE))


def _select_default_targets(
    positive_types: list[str], is_common: Callable[[list[str]], bool]
) -> list[str]:
    """Return the blank type and the types of the strongest categories that are jointly common.

    If `is_common` accepts no such set, return all `positive_types`. Raise an error if unrecognized
    types make the choice ambiguous, since they could be of any class, including negatives.
    """
    categories = {name: categorize_type(name) if name else "purchase" for name in positive_types}
    unrecognized = [name for name in positive_types if not categories[name]]
    targets: list[str] = []
    for category in ("purchase", "consumption")[: 1 + (len(unrecognized) <= 1)]:
        targets += [name for name in positive_types if categories[name] == category]
        if targets and is_common(targets):
            return sorted(targets)
    if unrecognized and len(positive_types) - len(targets) > 1:
        raise ShortlistError(
            f"the event types {unrecognized!r:.200} are not recognized: name the types to predict "
            f"with --target, from {positive_types!r:.400}, and any dislikes with --negative"
        )
    return positive_types


def find_unrated_marker(ratings: Floats) -> float | None:
    """Return the 0 or -1 that means "not rated" in `ratings` on a scale from 1, or None."""
    values, counts = np.unique(ratings[~np.isnan(ratings)], return_counts=True)
    if len(values) < 3 or values[0] not in (0, -1) or values[1] <= 0 or values[-1] < 5:
        return None
    lowest_rating_count = counts[1:][values[1:] <= 1].sum()
    return float(values[0]) if counts[0] > _MIN_UNRATED_RATIO * lowest_rating_count else None


def compute_scale_midpoint(ratings: Floats) -> float | None:
    """Return the midpoint of the scale of `ratings`, or None if they are counts such as plays."""
    values = ratings[~np.isnan(ratings)]
    if not values.any():
        return None
    if (typical_max := np.quantile(values, _OUTLIER_QUANTILE, method="lower")) > 1:
        values = values[values <= 2 * typical_max]
    lowest = float(np.quantile(values, 1 - _SCALE_QUANTILE, method="higher"))
    highest = float(np.quantile(values, _SCALE_QUANTILE, method="lower"))
    if values.max() <= 1:
        lowest, highest = -1 if values.min() < 0 else 0, 1
    # A log may hold only the upper part of its scale, such as ratings of 4 and 5.
    midpoint = (min(lowest, 1) + highest) / 2
    if lowest < 0 or np.isin(values, (0, 1)).all():
        return midpoint
    # Counts and weights are skewed: most are below the midpoint, and the lowest is the mode.
    max_share_below = 0.6
    if highest in _COMMON_MAX_RATINGS:
        is_decaying = (np.diff(np.unique(values, return_counts=True)[1][:3]) < 0).all()
        max_share_below = 0.75 if is_decaying else 0.9
    return midpoint if (values < midpoint).mean() <= max_share_below else None


def normalize_type_name(text: str) -> str:
    """Normalize the event type `text`, so that types match in any letter case."""
    return unicodedata.normalize("NFKC", text).strip().removesuffix(".").lower()
