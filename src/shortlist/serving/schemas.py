"""Request and reply bodies. They define the OpenAPI document, which shows their class names."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, StrictBool, StrictInt

from shortlist.recommender.controls import Controls, Id, Text, Value, ValueList
from shortlist.settings import Settings

JSON_MEDIA_TYPE = "application/json"
MAX_K = 1000
MAX_LIST_LENGTH = 10_000


def _check_not_blank(text: str) -> str:
    if not text:
        raise ValueError("an id cannot be blank")
    return text


_LIST_LIMIT = Field(max_length=MAX_LIST_LENGTH, fail_fast=True)
Number = Annotated[float, Field(strict=True, ge=-1e30, le=1e30)]
ResultCount = Annotated[StrictInt, Field(ge=1, le=MAX_K)]
NonBlankId = Annotated[Id, AfterValidator(_check_not_blank)]


class HistoryEvent(Settings):
    """One event in the history of a request."""

    item_id: Id
    timestamp: Text | Number | None = Field(None, description="ISO 8601 or Unix time.")
    type: Text | None = None
    rating: Number | None = None


class PostedEvent(HistoryEvent):
    """One event to store."""

    user_id: NonBlankId
    item_id: NonBlankId
    event_id: NonBlankId | None = Field(None, description="An idempotency key for retries.")
    price: Number | None = None
    quantity: Number | None = None


class RecommendRequest(Controls):
    """A request for the top `k` items for `user_id`, `history` or both."""

    user_id: Id | None = None
    history: Annotated[list[HistoryEvent | Id], _LIST_LIMIT] | None = Field(
        None, description="Oldest first. It is appended to the user's known events."
    )
    k: ResultCount = 10
    own_list: Annotated[list[Id], _LIST_LIMIT] | None = Field(
        None, description="The caller's own ranking. An experiment with a `caller` arm requires it."
    )
    in_test: StrictBool = Field(True, description="False uses the main model and logs no exposure.")


class SimilarRequest(Controls):
    """A request for the `k` items that are most similar to `item_id`."""

    item_id: Id
    k: ResultCount = 10


class EventsRequest(Settings):
    """A batch of `events` to store."""

    events: Annotated[list[PostedEvent], _LIST_LIMIT]


class CatalogItem(BaseModel, extra="allow", allow_inf_nan=False):
    """The changes to one item. Any other key is a column of the item table."""

    __pydantic_extra__: dict[Text, Value | ValueList | None]

    item_id: NonBlankId
    available: StrictBool | None = None


class CatalogRequest(Settings):
    """A batch of changed or new `items`."""

    items: Annotated[list[CatalogItem], _LIST_LIMIT]
    reset: StrictBool = Field(False, description="Whether to discard all earlier changes first.")


class UserRequest(Settings):
    """The user to delete."""

    user_id: Id


class UsersRequest(Settings):
    """The users to delete."""

    user_ids: Annotated[list[Id], _LIST_LIMIT]


class Why(BaseModel):
    """An item's explanation: the `sources`, `history` items and `features` that favored it."""

    sources: list[str]
    history: list[str]
    features: dict[str, float]


class Item(BaseModel):
    """An item, with its `title` if the item table has one."""

    item_id: str
    title: str | None = None


class ListedItem(Item):
    """A recommended item, with `why` if the request has `explain`."""

    score: float
    why: Why | None = None


class Reply(BaseModel):
    """A successful reply, which names the `model` that served it."""

    model: str


class ListReply(Reply):
    """The recommended `items`, best first, and the `milliseconds` of each step."""

    items: list[ListedItem]
    fallback: bool = Field(description="True if the request had no known event.")
    unknown_items: list[str]
    milliseconds: dict[str, float]
    arm: str | None = Field(None, description="During an experiment: the user's arm or `outside`.")


class EventsReply(Reply):
    """The counts of `stored` events and of `duplicates`."""

    stored: int
    duplicates: int
    unknown_items: list[str] = Field(description="Their events are stored for the next fit.")


class DeletionReply(Reply):
    """The counts of deleted events and exposures."""

    deleted: int = Field(description="The count of deleted posted events.")
    deleted_exposures: int


class BrowseReply(Reply):
    """The matching `items`, and some `users` that have events."""

    items: list[Item]
    users: list[str]


class Problem(BaseModel):
    """An error reply."""

    error: str


ERROR_DESCRIPTIONS = {
    400: "The body is not JSON, or is nested too deeply",
    401: "A valid key is required",
    403: "The route is disabled, or the origin is not allowed",
    408: "The body timed out",
    409: "The model could not be changed, and the current one stays active",
    413: "The body is too large",
    415: "The content type is not JSON",
    422: "A value is invalid or exceeds a limit",
    503: "The server is overloaded or its store failed: try again",
}
