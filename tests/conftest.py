import os
import shutil

# Before numerical libraries load: tests run side by side, one on each core.
for _name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ.setdefault(_name, "1")
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

import pytest  # noqa: E402

from lamina.store import fingerprint  # noqa: E402
from tests.lab import Lab  # noqa: E402


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path / "données de l'étude")


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    from tests.zoo import Zoo

    return Zoo(tmp_path_factory.mktemp("zoo"))


@pytest.fixture
def offline(monkeypatch, tmp_path):
    """No Hub, and nothing that earlier downloads left on this machine."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A way to add a line to a file of lamina's source, in a copy that only fingerprints read."""
    copy = shutil.copytree(fingerprint.PACKAGE, tmp_path / "lamina", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(fingerprint, "PACKAGE", copy)

    def append(name, line):
        with (copy / name).open("a") as file:
            file.write(line)

    return append
