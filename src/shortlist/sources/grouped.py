"""The base class of the sources that group users or items by one attribute."""

from abc import abstractmethod

from shortlist.components import FilteredSource, SearchGrid
from shortlist.data.schema import Attribute, Schema
from shortlist.errors import ShortlistError


class GroupedSource[State](FilteredSource[State]):
    """If `by` is unset, tuning selects the attribute whose groups best predict the targets."""

    by: str | None = None  # each subclass redeclares this field with its own description

    @abstractmethod
    def get_eligible_attributes(self, schema: Schema) -> list[Attribute]:
        """Return the attributes in `schema` that are valid values of `by`, in tuning order."""

    def applies(self, schema: Schema) -> bool:
        return self.by is not None or bool(self.get_eligible_attributes(schema))

    def ladders(self, schema: Schema) -> SearchGrid:
        names = [attribute.name for attribute in self.get_eligible_attributes(schema)]
        return {} if self.by else {"by": names}

    def get_attribute(self, schema: Schema) -> Attribute:
        """Return the attribute of `schema` that `by` names.

        If `by` is None, the first eligible attribute is returned.
        """
        eligible = self.get_eligible_attributes(schema)
        attributes = {attribute.name: attribute for attribute in eligible}
        if self.by is not None and self.by not in attributes:
            raise ShortlistError(
                f"{self.kind} cannot group by {self.by!r}: set `by` to one of {sorted(attributes)}"
            )
        return attributes[self.by or eligible[0].name]
