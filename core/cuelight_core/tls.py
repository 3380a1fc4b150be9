"""Whom our TLS clients trust."""

import ssl
from pathlib import Path

from cuelight_core.errors import UserError


def trusting(ca_file: Path | None, key: str) -> ssl.SSLContext:
    """A client's context that trusts the file that the config's `key` names, or else the system."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UserError(f"{key}: cannot read certificates from {ca_file}: {error}") from error


def trusting_also(ca_file: Path | str | None) -> ssl.SSLContext:
    """For model providers: the system's authorities, and the file's beside them."""
    context = ssl.create_default_context()
    if ca_file:
        context.load_verify_locations(ca_file)
    return context
