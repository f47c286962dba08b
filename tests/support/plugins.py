"""The example plugin and its config."""

from pathlib import Path

EXAMPLE_PLUGIN = Path(__file__).parents[2] / "examples" / "plugin.py"
PLUGIN_CONFIG = {"sources": {"starters": {"top": 10}}, "features": {"weekday": {}}}
