"""Secrets and personal data out of traffic, with all else left readable."""

from sidecar.core.redaction.redactor import Findings, Redactor, has_placeholder, storable

__all__ = ["Findings", "Redactor", "has_placeholder", "storable"]
