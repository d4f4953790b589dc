"""The names that the injector, the controller and the chart share."""

from typing import Any

# An object as the API server sent it. A typed model would drop the fields that it does not know.
Json = dict[str, Any]

PREFIX = "graygate.io/"
INJECT = PREFIX + "inject"  # a label: enabled or disabled
INJECTED = PREFIX + "injected"  # a label, for network policies and monitors to select by
STATUS = PREFIX + "status"
WORKLOAD = PREFIX + "workload"
ROTATION = PREFIX + "rotation"  # on a namespace: change it for new credentials and a new CA

SIDECAR = "graygate"
REDIRECT = "graygate-redirect"
ROOTS = "graygate-roots"
UID = 1555

# In each namespace, and the volumes of the same names.
CREDENTIALS = "graygate-sidecar"
AUTHORITY = "graygate-ca"
TRUST = "graygate-trust"
CHECK_TOKEN = "GRAYGATE_CHECK_TOKEN"  # the one credential that an agent may have
STATE = "graygate-state"

TRUST_FOLDER = "/var/run/graygate/trust"
BUNDLE = "ca-bundle.crt"
TRUST_BUNDLE = f"{TRUST_FOLDER}/{BUNDLE}"

# The sidecar sees the agent's variables under this prefix, to find the company's proxy.
BORROWED = "AGENT_"
