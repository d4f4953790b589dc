"""The log: tables, views, the writer and queries."""
