"""The relay: a small process that picks an arm, moves bytes and notes times.

Every request, failed or not, passes through the same phases, and reaches the last:

    admit -> route -> forward -> relay -> record

A *call* is a request as one arm gets it, and a *leg* is the making of one call. A client's request takes one
leg, or two when it falls back from the candidate to the baseline; a shadow is a leg that no client waits for.
"""
