"""The built-in candidate sources. Importing a class registers its `kind` for the config."""

from shortlist.sources.attributes import AttributeSimilarity
from shortlist.sources.ease import Ease, SequentialEase
from shortlist.sources.item_knn import Baskets, Covisitation, ItemKnn, Variants
from shortlist.sources.rebuy import Rebuy
from shortlist.sources.sequence_knn import SequenceKnn
from shortlist.sources.sequential_tower import SequentialTower
from shortlist.sources.trending import NewArrivals, Popular, SegmentTrending, Trending
from shortlist.sources.two_tower import TwoTower

__all__ = [
    "AttributeSimilarity",
    "Baskets",
    "Covisitation",
    "Ease",
    "ItemKnn",
    "NewArrivals",
    "Popular",
    "Rebuy",
    "SegmentTrending",
    "SequenceKnn",
    "SequentialEase",
    "SequentialTower",
    "Trending",
    "TwoTower",
    "Variants",
]
