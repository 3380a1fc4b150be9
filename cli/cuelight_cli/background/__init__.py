"""The background process: everything but the relays. Only one process can open a chDB folder."""
