"""Offline evaluation of the model against tuned baselines, with diagnostics and a report."""
