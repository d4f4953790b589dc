"""Measuring judges and fitting them to labelled traffic."""
