"""Arguments that are commands, and the damage that they would do."""

from sidecar.core.signals.destructive.arguments import damage_of
from sidecar.core.signals.destructive.damage import TooLong

__all__ = ["TooLong", "damage_of"]
