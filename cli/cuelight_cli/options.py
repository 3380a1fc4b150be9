"""Options that several verbs take."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_ADMIN_URL = "http://127.0.0.1:8081"

ConfigFile = Annotated[
    Path | None,
    typer.Option("--config", envvar="CUELIGHT_CONFIG", help="The config file. Default: ./cuelight.toml."),
]
AdminUrl = Annotated[
    str,
    typer.Option(
        "--admin-url",
        envvar="CUELIGHT_ADMIN_URL",
        help="The admin port. Its token, if it needs one, is read from CUELIGHT_ADMIN_TOKEN.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
