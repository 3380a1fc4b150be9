"""Every value of a config with its dotted key, for checks that hold across sections."""

from collections.abc import Iterator

from pydantic import BaseModel


def settings_in(node: object, key: str = "") -> Iterator[tuple[str, object]]:
    """Request fields under `params` are the user's own, and are no settings."""
    if isinstance(node, BaseModel | dict | tuple):
        for name, value in enumerate(node) if isinstance(node, tuple) else dict(node).items():
            if not (isinstance(node, BaseModel) and name == "params"):
                yield from settings_in(value, f"{key}.{name}" if key else str(name))
    else:
        yield key, node
