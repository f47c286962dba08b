"""The HTTP server: live events, a live catalog, reloads, metrics and the playground."""
