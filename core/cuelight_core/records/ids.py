"""Exchange ids: 32 hex digits that begin with their time, so that the store finds one without a scan."""

import random
import re

ID_PATTERN = re.compile(r"[0-9a-f]{32}")


def mint_id(at_ms: int) -> str:
    return f"{at_ms:012x}{random.getrandbits(80):020x}"


def minted_at_ms(exchange_id: str) -> int:
    return int(exchange_id[:12], 16)
