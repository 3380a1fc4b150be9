"""`cuelight.toml`: a file per section, and one loader."""

from cuelight_core.config.load import load_config
from cuelight_core.config.root import Config

__all__ = ["Config", "load_config"]
