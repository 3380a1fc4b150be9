"""Usage for replies that report none: good enough for a dashboard, never for a gate."""

from msgspec import json

from cuelight_core.records.dialog import Answer, Prompt, Usage

# Counting UTF-8 bytes rather than characters keeps the rule of thumb usable beyond Latin scripts.
_BYTES_PER_TOKEN = 4


def estimate_usage(prompt: Prompt, answer: Answer, request_bytes: int) -> Usage:
    """`request_bytes` stands in where the prompt has no messages, as with embeddings."""
    read = len(json.encode((prompt.messages, prompt.tools))) if prompt.messages else request_bytes
    written = "".join([answer.text, answer.refusal, *(c.name + c.arguments for c in answer.tool_calls)])
    return Usage(_tokens(read), _tokens(len(written.encode())))


def _tokens(size: int) -> int:
    return -(-size // _BYTES_PER_TOKEN)
