"""Errors that are the user's to fix."""


class Refusal(Exception):
    """Bad input or set-up. The message names the cause and the remedy, and is shown as it is."""
