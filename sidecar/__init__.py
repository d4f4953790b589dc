"""Graygate: a sidecar proxy that judges an AI agent's tool calls and results."""

import os

# Official onnxruntime builds send telemetry unless this is set before they are imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
