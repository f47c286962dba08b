"""The in-memory data model: `Log`, `Queries`, `Schema`, `Catalog` and `Vocabulary`."""
