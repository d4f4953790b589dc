"""The CPU image, built with no engine on a Debian base that `.ci/install/kubernetes.sh` makes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import CHART
from tests.support.kubelet import need_root
from tests.support.programs import need

BASE = CHART.parent / ".tools" / "base-image.tar"
# The build reaches packages as this machine does.
SHARED = ("/etc/ssl/certs", "/etc/pip.conf", "/etc/apt/apt.conf.d")
VARIABLES = ("PIP_CERT", "PIP_INDEX_URL", "SSL_CERT_FILE")


@pytest.mark.timeout(900)
def test_the_demo_runs_in_the_image_as_the_sidecars_user(tmp_path):
    need_root()
    if not BASE.exists():
        pytest.skip("there is no base image; .ci/run makes it")
    store = ["--root", tmp_path / "store", "--runroot", tmp_path / "run", "--storage-driver", "vfs"]

    def buildah(*arguments):
        done = subprocess.run([need("buildah"), *store, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    try:
        base = buildah("from", "scratch")
        buildah("add", base, BASE, "/")
        for name in filter(os.environ.get, VARIABLES):
            buildah("config", "--env", f"{name}={os.environ[name]}", base)
        buildah("commit", "--rm", base, "localhost/base")
        volumes = [f"--volume={each}:{each}:ro" for each in SHARED if Path(each).exists()]
        build = ["--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base", *volumes]
        buildah("bud", *build, "-f", CHART / "Dockerfile", "-t", "localhost/graygate", CHART.parent)
        inside = [
            "run",
            "--isolation=chroot",
            buildah("from", "--pull-never", "localhost/graygate"),
            "--",
        ]
        assert buildah(*inside, "id", "-u") == "1555"
        assert "nftables" in buildah(*inside, "nft", "--version")
        assert "blocked" in buildah(*inside, "graygate", "demo")
    finally:
        shutil.rmtree(tmp_path / "store", ignore_errors=True)  # gigabytes
