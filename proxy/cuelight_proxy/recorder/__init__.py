"""Turns the relays' raw captures into records, kept text, samples, metrics and spans.

Each capture is *read* into a dialog and *examined* into an `Exchange`. The *keeper* decides what text may
leave memory, and redacts it. *Recent* dialogs stay in memory, so that a *late* signal still finds its text.
"""

from cuelight_proxy.recorder.recorder import Recorder

__all__ = ["Recorder"]
