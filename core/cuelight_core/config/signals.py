"""Users' additions to the quality signals."""

from cuelight_core.config.section import Section


class SignalsConfig(Section):
    """Your own patterns and tool names, added to the built-in ones."""
