"""The built-in ranker features. Importing a module registers its kinds for the config."""

from shortlist.features import attributes, items, users  # noqa: F401
