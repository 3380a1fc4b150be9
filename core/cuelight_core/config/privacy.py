"""What text is kept, and in what form."""

from typing import Literal

from cuelight_core.config.section import Section


class PrivacyConfig(Section):
    """What text is kept, for how long, and what is taken out of it first."""

    content: Literal["sampled", "all", "none"] = "sampled"
    """`"sampled"` keeps the text of sampled, flagged and mirrored exchanges."""
    redact: bool = True
    """Swap known kinds of identifier for stand-ins before text is stored or judged."""
