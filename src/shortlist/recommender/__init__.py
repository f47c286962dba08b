"""The `Recommender`: scenarios, request parsing, post-processing and explanations."""
