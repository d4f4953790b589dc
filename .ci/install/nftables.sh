#!/usr/bin/env bash
# What the redirect tests need to make network namespaces and load rules in them.
set -euo pipefail
for program in nft ip setpriv curl; do
    command -v $program >/dev/null || missing=1
done
[ -z "${missing:-}" ] ||
    apt-get install -qq -y --no-install-recommends nftables iproute2 util-linux curl
