"""Mutable serving state: posted events, catalog changes, releases and exposures."""
