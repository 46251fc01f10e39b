"""The paths under a results folder."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

RESERVED_NAMES = frozenset({"store", "mlflow.db", "mlflow-artifacts", "readme.md"})


@dataclass(frozen=True)
class StepFolder:
    """One step's outputs, beside the files that describe them."""

    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "manifest.json"

    @property
    def spec(self) -> Path:
        return self.path / "spec.json"

    @property
    def journal(self) -> Path:
        return self.path / "journal.jsonl"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    @property
    def checkpoint(self) -> Path:
        """An unfinished step's state. It outlives failed attempts, and goes when the step succeeds."""
        return self.path / "checkpoint.safetensors"

    @property
    def staging(self) -> Path:
        """Where outputs are built, so that a failed redo leaves the old result whole."""
        return self.path / ".build"

    def lock(self) -> FileLock:
        """Held by the one writer. The system frees it when that process dies, so it is never stale."""
        return FileLock(self.path / ".lock")

    def has_writer(self) -> bool:
        try:
            with self.lock().acquire(blocking=False):
                return False
        except Timeout:
            return True


@dataclass(frozen=True)
class Results:
    """A results folder: the store that all studies share, a folder for each study, and MLflow's files."""

    root: Path
    smoke: bool = False
    """It is that of one smoke test, whose steps are cut down, and of which MLflow learns nothing."""

    def step(self, key: str) -> StepFolder:
        """`key` is `STEP/ID`."""
        return StepFolder(self.store / key)

    def study(self, name: str) -> Path:
        return self.root / name

    @property
    def store(self) -> Path:
        return self.root / "store"

    @property
    def scratch(self) -> Path:
        """Working files. Deleting them between runs loses nothing."""
        return self.root / ".lamina"

    @property
    def mlflow_database(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def mlflow_artifacts(self) -> Path:
        return self.root / "mlflow-artifacts"


def snapshot_folder(training: Path, epoch: int | None) -> Path:
    return training / f"epoch-{epoch}" if epoch else training


def log_tail(path: Path, lines: int = 15) -> str:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8_000))
        return "\n".join(file.read().decode(errors="replace").splitlines()[-lines:])
