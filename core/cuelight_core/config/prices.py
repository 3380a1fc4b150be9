"""Users' own prices."""

from pydantic import NonNegativeFloat

from cuelight_core.config.section import Section


class PriceConfig(Section):
    """A model's price in dollars per million tokens. It stands above the built-in list."""

    input: NonNegativeFloat
    """Input tokens."""
    output: NonNegativeFloat
    """Output tokens, reasoning included."""
