"""Which arm gets a request, and in what form. Everything here is pure, and light enough for the relay.

The controller issues a *plan*. A candidate in it is a *patch* on the requests that it matches. A relay
*assigns* each eligible request's *cluster* to an arm, and *stamps* the record with what it decided.
"""
