"""The model directory: serialization, checksums and format migrations."""
