#!/bin/sh
# An emulator, to run the int8 graph on a CPU without VNNI.
set -eu
command -v qemu-x86_64 >/dev/null && exit
apt-get update -qq
apt-get install -y -qq --no-install-recommends qemu-user >/dev/null
