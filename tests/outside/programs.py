"""Finds the programs that check deploy/, and fetches those that are missing into the local stack's cache."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(
    os.environ.get("PRECEDENT_STACK_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "precedent")
)


def kustomize() -> str:
    fetched = CACHE / "kustomize/bin/kustomize"
    if not (shutil.which("kustomize") or fetched.exists()):
        conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        assert conda, "put kustomize on the PATH, or install micromamba to have it fetched"
        subprocess.run([conda, "create", "-qy", "-p", fetched.parents[1], "-c", "conda-forge", "kustomize"], check=True)
    return shutil.which("kustomize") or str(fetched)


def promtool() -> str:
    """Debian's package is unpacked and not installed, since that would start a Prometheus server."""
    fetched = CACHE / "promtool"
    if not (shutil.which("promtool") or fetched.exists()):
        assert shutil.which("apt-get"), "put Prometheus's promtool on the PATH"
        with tempfile.TemporaryDirectory() as folder:
            # Newer releases have it in a package of its own.
            tries = (subprocess.call(["apt-get", "download", name], cwd=folder) for name in ("promtool", "prometheus"))
            assert 0 in tries, "run `sudo apt-get update`, or put Prometheus's promtool on the PATH"
            subprocess.run(["dpkg-deb", "--extract", *Path(folder).glob("*.deb"), folder], check=True)
            CACHE.mkdir(parents=True, exist_ok=True)
            shutil.move(Path(folder, "usr/bin/promtool"), fetched)
    return shutil.which("promtool") or str(fetched)
