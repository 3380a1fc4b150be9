"""A model server whose answers come from a function. The demo, the tests and the benchmarks share it."""

from cuelight_cli.scripted.reply import Call, Reply, Script
from cuelight_cli.scripted.server import scripted_app, serving

__all__ = ["Call", "Reply", "Script", "scripted_app", "serving"]
