#!/usr/bin/env bash
# Other MCP clients: the conformance suite, which needs Node 22, the TypeScript SDK and mcp 1.x.
set -euo pipefail
mkdir -p .tools/bin
tools=$PWD/.tools

[ -x "$tools/node/bin/node" ] || micromamba create -y -q -p "$tools/node" -c conda-forge 'nodejs=22'
PATH=$tools/node/bin:$PATH npm install --silent --no-audit --no-fund --prefix "$tools/mcp-js" \
    @modelcontextprotocol/conformance@0.2.0-alpha.12 @modelcontextprotocol/sdk@1

[ -d "$tools/mcp1" ] || .venv/bin/python -m venv "$tools/mcp1"
"$tools/mcp1/bin/pip" install --quiet --disable-pip-version-check 'mcp==1.30.0'

launcher() {
    printf '#!/bin/sh\n%s "$@"\n' "$2" >"$tools/bin/$1"
    chmod +x "$tools/bin/$1"
}
modules=$tools/mcp-js/node_modules
launcher mcp-conformance "exec '$tools/node/bin/node' '$modules/.bin/conformance'"
launcher mcp-node "NODE_PATH='$modules' exec '$tools/node/bin/node'"
launcher mcp1-python "exec '$tools/mcp1/bin/python'"
