"""Joins policies, judges and the log."""
