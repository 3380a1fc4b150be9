"""The model that judges."""

from cuelight_core.config.section import EnvName, Rate, Section, Url


class JudgeConfig(Section):
    """Any OpenAI-compatible chat endpoint. Without this section, only code checks answers."""

    model: str
    """The judge's model."""
    base_url: Url | None = None
    """By default, the upstream's."""
    api_key_env: EnvName | None = None
    """The variable that holds the judge's key."""
    sample_rate: Rate = 0.02
    """The share of dialogs in the uniform sample. Every shadow pair is judged."""
