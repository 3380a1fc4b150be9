"""Does the user ask the same thing again?"""

from rapidfuzz.fuzz import token_sort_ratio


def rephrase(first: str, reply: str, second: str) -> str | None:
    alike = len(second) > 12 and token_sort_ratio(first[:300].lower(), second[:300].lower()) > 85
    return "asks much the same as the turn before" if alike else None
