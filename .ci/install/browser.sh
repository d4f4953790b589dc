#!/bin/sh
# The browser that opens the eval report and the console.
set -eu
command -v chromium >/dev/null || apt-get install -y -qq chromium >/dev/null
