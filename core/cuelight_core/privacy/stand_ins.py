"""Values that take an identifier's place. Each method returns its own stand-ins unchanged."""

import re
import zlib
from ipaddress import IPv4Address, IPv6Address
from string import ascii_lowercase, digits

from cuelight_core.privacy.secret import keyed_bytes

MARK = "REDACTED"
_MARKED = re.compile(f"{MARK}[a-z]+")
_MAX_TOKEN = 200

_CARD_RANGE = "400000"  # Where payment sandboxes keep their test cards.
_ID_RANGE = "999"  # Not zeros, since an id can be a JSON number.
_AMERICAN_RANGE = "555"
_UNDIALLABLE_RANGE = "000"
_IPV4_RANGE = bytes([240])
_IPV6_RANGE = bytes.fromhex("20010db85afe")


def digits_of(value: str) -> str:
    return re.sub("[^0-9]", "", value)


class StandIns:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret

    def email(self, value: str) -> str:
        name, _, domain = value.lower().partition("@")
        if domain == "example.com" and _is_sealed(name, "user.", ascii_lowercase):
            return value
        return self._draw(value.lower(), "user.", 13, ascii_lowercase) + "@example.com"

    def phone(self, value: str, country: str = "") -> str:
        """`country` is the leading digits to keep: a calling code."""
        national = digits_of(value)[len(country) :]
        american = country == "1" or (not country and not national.startswith("0"))
        return _refill(
            value, country + self._number(national, _AMERICAN_RANGE if american else _UNDIALLABLE_RANGE)
        )

    def card(self, value: str) -> str:
        from stdnum import luhn

        payload = self._number(digits_of(value)[:-1], _CARD_RANGE)
        return _refill(value, payload + luhn.calc_check_digit(payload))

    def iban(self, value: str) -> str:
        from stdnum import iban

        account = _refill(value[4:], self._number(digits_of(value[4:]), _UNDIALLABLE_RANGE))
        return f"{value[:2]}{iban.calc_check_digits(value[:4] + account)}{account}"

    def national_id(self, value: str) -> str:
        return _refill(value, self._number(digits_of(value), _ID_RANGE))

    def ip(self, address: IPv4Address | IPv6Address) -> str:
        reserved = _IPV4_RANGE if address.version == 4 else _IPV6_RANGE
        packed = address.packed
        if not packed.startswith(reserved):
            packed = reserved + keyed_bytes(self._secret, str(address), len(packed) - len(reserved))
        return str(type(address)(packed))

    def token(self, value: str) -> str:
        """For secrets, and whatever else has no reserved range."""
        if _MARKED.fullmatch(value) or _is_sealed(value, _ID_RANGE, digits):
            return value
        length = min(len(value), _MAX_TOKEN)
        if value.isdecimal():
            return self._draw(value, _ID_RANGE, max(length, 9), digits)
        return self._draw(value, MARK, max(length, len(MARK) + 6), ascii_lowercase)

    def _number(self, number: str, reserved: str) -> str:
        return (
            number
            if _is_sealed(number, reserved, digits)
            else self._draw(number, reserved, len(number), digits)
        )

    def _draw(self, value: str, reserved: str, length: int, alphabet: str) -> str:
        noise = keyed_bytes(self._secret, value, max(length - len(reserved) - 2, 0))
        return _seal(reserved + "".join(alphabet[byte % len(alphabet)] for byte in noise), alphabet)


def _seal(body: str, alphabet: str) -> str:
    # Two check characters tell a stand-in from a value that only lies in its range, such as 555-123-4567.
    high, low = divmod(zlib.crc32(body.encode(errors="replace")), len(alphabet))
    return body + alphabet[high % len(alphabet)] + alphabet[low]


def _is_sealed(value: str, reserved: str, alphabet: str) -> bool:
    return value.startswith(reserved) and value == _seal(value[:-2], alphabet)


def _refill(template: str, number: str) -> str:
    """`template` with its punctuation, the digits of `number`, and X for each letter."""
    supply = iter(number)
    return "".join(next(supply, "0") if c in digits else "X" if c.isalpha() else c for c in template)
