"""Telling a secret that may work from one that only shows where a secret goes."""

import re

from sidecar.core.redaction.shapes import shape_of

# Documentation's words, fillers, and the subject of jwt.io's sample token in base64.
_MADE_UP = re.compile(
    rb"(?i)example|sample|dummy|fake|placeholder|change.?me|your|xxxx|0000000|123456|abcdef|abc123"
    rb"|IxMjM0NTY3ODkw"
)
_RANDOM = re.compile(rb"(?=.*[A-Za-z])(?=(?:\D*+\d++){2})\S{16,}")


def is_made_up(value: bytes) -> bool:
    return _MADE_UP.search(value[:256]) is not None


def looks_issued(value: bytes) -> bool:
    """It has a vendor's form, is long and random, or is as long as a private key."""
    return len(value) > 128 or bool(shape_of(value) or _RANDOM.match(value[:64]))
