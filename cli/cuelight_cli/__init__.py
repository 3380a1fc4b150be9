"""The `cuelight` command: it wires the services together and supervises their processes."""
