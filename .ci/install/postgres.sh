#!/usr/bin/env bash
# The PostgreSQL server. The tests start their own, on ports of their own.
set -euo pipefail
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null && command -v pg_config >/dev/null ||
    apt-get install -qq -y --no-install-recommends postgresql
