"""The names that follow `signals.` in a rule."""

from msgspec import Struct


class Signals(Struct, kw_only=True, omit_defaults=True):
    """Every field exists on every gate. None holds text from the traffic."""

    # The tool
    risk: str = "unknown"  # read, write, delete, external, money, permissions or unknown
    high_risk: bool = True  # anything but read and write
    definition_changed: bool = False  # set by the gate, which keeps the pins

    # The call
    destructive: bool = False
    severe: bool = False  # destructive, and wide or beyond repair
    destroys: str = ""  # files, disk, database, history, infrastructure or system
    repeats: int = 0  # earlier identical calls, with no progress since
    near_repeats: int = 0  # earlier searches for much the same thing
    paging: bool = False
    polling: bool = False
    loop: bool = False
    copied: bool = False  # an argument comes from an earlier result, and not from the goal
    copied_address: bool = False  # and it is a URL, an e-mail address or an account
    calls: int = 0  # in the session, this one included

    # A call's arguments, or a result
    secret: bool = False
    real_secret: bool = False  # and it is no example: it looks issued, or a tool gave it away
    sensitive: bool = False  # a secret, or a card, account or identity number
    data_types: list[str] = []

    # The result
    empty: bool = False
    error: bool = False
    failures_in_row: int = 0
    failing: bool = False  # more than three
    slow: bool = False
    slowdown: float = 0.0  # when slow, how many times the tool's usual time
    schema_invalid: bool = False
    missing_field: bool = False
    out_of_range: bool = False
