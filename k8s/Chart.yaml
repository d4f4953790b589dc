apiVersion: v2
name: graygate
description: Injects a sidecar that judges AI agents' tool calls, and runs what the fleet shares.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
