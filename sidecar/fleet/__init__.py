"""Many sidecars on one PostgreSQL.

publisher   policy folders -> the database
source      the database -> one sidecar
stamp       what a sidecar needs to start while the database is down
worker      judges the backlog that any sidecar left
"""
