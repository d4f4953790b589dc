"""Bytes to observations, and rulings to bytes. No sockets."""
