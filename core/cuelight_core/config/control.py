"""A fleet's controller."""

from typing import Annotated

from pydantic import Field

from cuelight_core.config.section import ConfigPath, EnvName, Section, Url


class ControlConfig(Section):
    """Makes this sidecar follow a `cuelight control` instead of running its own."""

    url: Url | None = None
    """The admin port of `cuelight control`."""
    token_env: EnvName | None = None
    """The variable that holds the fleet token, on sidecars and on control. It cannot use the admin API."""
    ca_file: ConfigPath | None = None
    """PEM certificates to trust instead of the system's, where `url` is https."""
    sidecar_name: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """What control calls this sidecar. By default, the host's name and a hash of the data folder's path."""
