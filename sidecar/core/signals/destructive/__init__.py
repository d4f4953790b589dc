"""Arguments that are commands, and the damage that they would do."""

from sidecar.core.signals.destructive.arguments import damage_of

__all__ = ["damage_of"]
