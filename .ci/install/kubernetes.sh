#!/bin/sh
# A control plane, Helm, PgBouncer, and what builds an image with no engine and no pulled base.
set -eu
mkdir -p .tools/bin

if [ ! -x .tools/kubernetes/bin/helm ]; then
    micromamba create -y -q -p "$PWD/.tools/kubernetes" -c conda-forge \
        kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16 kubernetes-helm
fi
for program in etcd helm kube-apiserver kube-controller-manager kubectl; do
    ln -sf "../kubernetes/bin/$program" ".tools/bin/$program"
done

packages="buildah curl debootstrap iproute2 nftables pgbouncer"
if ! dpkg -s $packages >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
fi

# It stands in for the Dockerfile's base, which a machine without a registry cannot pull.
if [ ! -f .tools/base-image.tar ]; then
    root=$(mktemp -d)
    debootstrap --variant=minbase --include=python3-venv,netbase bookworm "$root" >/dev/null
    chmod 755 "$root"
    tar -C "$root" --exclude='./dev/*' --exclude='*.deb' -cf .tools/base-image.draft .
    mv .tools/base-image.draft .tools/base-image.tar
    rm -rf --one-file-system "$root"
fi
