"""A fleet's controller."""

from cuelight_core.config.section import EnvName, Section, Url


class ControlConfig(Section):
    """Makes this sidecar follow a `cuelight control` instead of running its own."""

    url: Url | None = None
    """The admin port of `cuelight control`."""
    token_env: EnvName | None = None
    """The variable that holds the fleet token, on sidecars and on control. It cannot use the admin API."""
