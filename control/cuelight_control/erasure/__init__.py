"""Forgets a person: in memory, in the outbox and queue, in the store and in the regression file.

A row is *theirs* if it has their user id. One with no user id is *unnamed*, and goes too if it belongs to an
exchange or a conversation of theirs. Those ids are their *names*, which are kept to know what comes late.
"""

from cuelight_control.erasure.eraser import Erased, Eraser

__all__ = ["Erased", "Eraser"]
