"""The proxy: relays move bytes between app and model; the recorder turns what they saw into telemetry."""
