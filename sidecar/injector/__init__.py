"""Adds the sidecar to Kubernetes Pods."""
