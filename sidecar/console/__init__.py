"""The admin port: probes, API and web pages."""
