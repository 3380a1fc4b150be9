"""Comparing what was read from a recorded exchange with what its row expects."""

import json

from tests.support.corpus import corpus_rows


def recorded_exchanges():
    return corpus_rows("wire/exchanges.jsonl")


def differences(row, found):
    """The keys of `found`, a dict in the form of the row's `expect`, whose values differ from it."""

    def comparable(key, value):
        if key == "tool_calls" and row["api"] == "messages":  # Its arguments are an object, written anew.
            return [(call["name"], json.loads(call["arguments"])) for call in value]
        return value

    return {
        key: (value, row["expect"][key])
        for key, value in found.items()
        if comparable(key, value) != comparable(key, row["expect"][key])
    }
