"""Parses text as ids, numbers, booleans, dates and timestamps."""
