"""Trains a `Recommender` from a log: tuning, ranker training and model selection."""
