"""Evidence, promotion and rollback."""
