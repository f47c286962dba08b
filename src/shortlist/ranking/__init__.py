"""Ranker inference. This package does not import LightGBM."""
