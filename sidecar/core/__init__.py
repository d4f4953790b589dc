"""Steps, policies, signals and verdicts. Pure: no sockets, SQL or models."""
