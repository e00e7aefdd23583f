"""Finds the programs that the tests run beside the product, and fetches those that are missing into the local stack's cache."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(
    os.environ.get("PRECEDENT_STACK_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "precedent")
)
KEYCLOAK = "26.7.3"
# The newest that runs on Node 20.
AZURITE = "3.35.0"


def helm() -> str:
    fetched = CACHE / "helm/bin/helm"
    if not (shutil.which("helm") or fetched.exists()):
        conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
        assert conda, "put helm on the PATH, or install micromamba to have it fetched"
        command = [conda, "create", "-qy", "-p", fetched.parents[1], "-c", "conda-forge", "kubernetes-helm"]
        subprocess.run(command, check=True)
    return shutil.which("helm") or str(fetched)


def keycloak() -> Path:
    """Keycloak's folder, built to keep its data in memory."""
    home = CACHE / f"keycloak-{KEYCLOAK}"
    if not (home / "built").exists():
        shutil.rmtree(home, ignore_errors=True)
        with tempfile.TemporaryDirectory() as folder:
            artifact = f"-Dartifact=org.keycloak:keycloak-quarkus-dist:{KEYCLOAK}:tar.gz"
            goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
            subprocess.run(["mvn", "-B", "-q", goal, artifact, f"-DoutputDirectory={folder}"], cwd=folder, check=True)
            CACHE.mkdir(parents=True, exist_ok=True)
            subprocess.run(["tar", "-xf", *Path(folder).glob("*.tar.gz"), "-C", CACHE], check=True)
        quick = {"JAVA_OPTS_APPEND": "-XX:TieredStopAtLevel=1"}
        subprocess.run([home / "bin/kc.sh", "build", "--db=dev-mem"], env=os.environ | quick, check=True)
        (home / "built").touch()
    return home


def azurite() -> str:
    """Microsoft's emulator of Azure's blob storage."""
    fetched = CACHE / f"azurite-{AZURITE}/node_modules/.bin/azurite-blob"
    if not fetched.exists():
        command = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", fetched.parents[2]]
        subprocess.run([*command, f"azurite@{AZURITE}"], check=True)
    return str(fetched)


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
