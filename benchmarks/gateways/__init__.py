"""cuelight beside nginx, TensorZero and LiteLLM: one run, one mock upstream, the same pinned core.

The load and the mock share one process on another core. They speak HTTP at the socket, with bytes that were
rendered beforehand, so that they cost less than the cheapest gateway.
"""
