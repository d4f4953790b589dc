"""Exact facts about a step, drawn from traffic alone, for rules to test."""

from sidecar.core.signals.effort import is_quick
from sidecar.core.signals.fields import Signals
from sidecar.core.signals.traffic import Traffic

__all__ = ["Signals", "Traffic", "is_quick"]
