"""Models that answer typed questions about a step, local or remote."""
