"""Personal data: addresses, and numbers whose form or check digit gives them away."""

import re
from collections.abc import Callable, Iterator

from sidecar.core.redaction.search import WORD_BYTES, WORD_START, Finder, Span, run_start

CONTACT_TYPES = frozenset({"email", "phone"})
TYPES = CONTACT_TYPES | {"card", "iban", "national_id"}

_DOMAIN = re.compile(rb"(?:[A-Za-z0-9-]{1,63}\.){1,8}(?!png|jpg|svg)[A-Za-z]{2,24}\b")
_NUMBER = re.compile(
    WORD_START + rb"(?<!\d\.)(?<!\+)(?:"
    rb"(?P<iban>[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: \d{1,3})?))"
    rb"|(?P<ssn>(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4})"
    rb"|(?P<resident>[1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dXx])"
    rb"|(?P<card>(?:4\d|5[1-5]|2[2-7]|3[47]|35|6[025])\d\d"
    rb"(?:\d{11,12}|\d{15}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{5}))"
    rb"|(?P<phone>\+[1-9](?:[ .-]?\(?\d\)?){8,14}|1[3-9]\d(?:\d{8}|[ -]\d{4}[ -]\d{4})"
    rb"|(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])\d{3}[.-]\d{4})"
    rb")(?![\w-]|\.\d)"
)


def _is_card(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number)]
    return (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


def _is_iban(number: str) -> bool:
    return int("".join(str(int(each, 36)) for each in number[4:] + number[:4])) % 97 == 1


def _is_resident_id(number: str) -> bool:
    """China's resident identity number, ISO 7064 MOD 11-2."""
    digits = [10 if each in "Xx" else int(each) for each in reversed(number)]
    return sum(digit << place for place, digit in enumerate(digits)) % 11 == 1


_CHECKS: dict[str | None, tuple[str, Callable[[str], bool]]] = {
    "iban": ("iban", _is_iban),
    "ssn": ("national_id", bool),
    "resident": ("national_id", _is_resident_id),
    "card": ("card", _is_card),
    "phone": ("phone", bool),
}


def _email(data: bytes, start: int, end: int) -> Iterator[Span]:
    if domain := _DOMAIN.match(data, end):
        first = run_start(data, start, WORD_BYTES + b".+-", 64)
        if first < start:
            yield first, domain.end(), "email"


def _number(data: bytes, start: int, end: int) -> Iterator[Span]:
    # The needle may lie well inside the number, as after an IBAN's country and bank.
    for found in _NUMBER.finditer(data, max(0, start - 12), start + 48):
        kind, check = _CHECKS[found.lastgroup]
        if found.start() < end and check(found[0].translate(None, b" -").decode()):
            yield *found.span(), kind


FINDERS: dict[str, Finder] = {
    "@": _email,
    "%40": _email,
    **dict.fromkeys(
        [
            *("0" * length for length in (11, 19, 32)),
            *("0000 0000", "0000-0000", "0000 000000", "0000-000000"),
            *("000-00-0000", "000-000-0000", "000.000.0000", "000) 000", "000)000"),
            *(f"+{'0' * digits}{gap}" for digits in (1, 2, 3) for gap in " -("),
        ],
        _number,
    ),
}
