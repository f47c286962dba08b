"""The MovieLens download and a large synthetic log."""
