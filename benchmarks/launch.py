"""Whole launches of `lamina run`, against the first release, which is taken from git. Timed by the wall clock."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from benchmarks.harness import Figure, Timings, interleaved

ROOT = Path(__file__).resolve().parents[1]
RELEASED = "2d1859b913b1b860ef68fa33ecc5244492a72da5"
FEW, MANY = 2, 14
JOBS_A_RUN = 3
"""`train`, `cache` and `analyse`."""
TRIVIAL = """
datasets: {digits: {builtin: digits, limit: {train: 32, validation: 32, test: 32}}}
models:
  vit:
    timm: vit_tiny_patch16_224
    pretrained: false
    args: {patch_size: 4, embed_dim: 16, depth: 2, num_heads: 2}
run: {train: {steps: 1, batch_size: 16}}
grid: {seed: SEEDS}
"""


class Launches:
    """Each launch starts from an empty results folder, and its CPU seconds and weights are kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.cpu: dict[str, list[float]] = defaultdict(list)
        self.weights: dict[str, dict[str, bytes]] = {}

    def run(self, name: str, tree: Path, arguments: Sequence[str], **extra: str) -> None:
        work, before = Path(tempfile.mkdtemp(dir=self._folder)), _cpu_seconds()
        inherited = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
        environment = inherited | {"PYTHONPATH": str(tree / "src")} | extra
        command = [sys.executable, "-m", "lamina", "run", *arguments]
        subprocess.run(command, cwd=work, env=environment, check=True, stdout=subprocess.DEVNULL)
        self.cpu[name].append(_cpu_seconds() - before)
        self.weights[name] = {path.parent.name: path.read_bytes() for path in work.rglob("model.safetensors")}

    def trivial(self, name: str, runs: int, **extra: str) -> None:
        study = self._folder / "trivial.yaml"
        study.write_text(TRIVIAL.replace("SEEDS", str(list(range(runs)))))
        self.run(name, ROOT, [str(study), "--cores", "1"], **extra)

    def differing(self, one: str, other: str) -> tuple[int, str]:
        ours, theirs = self.weights[one], self.weights[other]
        if not ours:
            raise RuntimeError(f"the launch '{one}' stored no weights")
        return sum(theirs.get(key) != content for key, content in ours.items()), f"of {len(ours)}"


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        launches = Launches(Path(scratch))
        yield from trivial_jobs(launches)
        yield from default_study(launches, _released(Path(scratch)))


def trivial_jobs(launches: Launches) -> Iterator[Figure]:
    """What one more job adds to a launch on one core, with its share of scheduling, tracking and the report."""
    contenders = {"few": lambda: launches.trivial("few", FEW), "many": lambda: launches.trivial("many", MANY)}
    timings = _by_the_wall(contenders | {"cold": lambda: launches.trivial("cold", FEW, LAMINA_COLD="1")})
    jobs = JOBS_A_RUN * (MANY - FEW)
    wall, cpu = (
        median(many - few for few, many in zip(seconds["few"], seconds["many"], strict=True)) / jobs
        for seconds in (timings.rounds, launches.cpu)
    )
    detail = f"{cpu:.2f} CPU s; {timings.describe('few', 'many')}"
    yield Figure("a trivial job, in seconds", wall, at_most=0.5, detail=detail)
    count, detail = launches.differing("few", "cold")
    yield Figure("trainings whose weights differ, warm and cold", count, at_most=0, detail=detail)


def default_study(launches: Launches, released: Path) -> Iterator[Figure]:
    timings = _by_the_wall(
        {
            "now": lambda: launches.run("now", ROOT, ["digits"]),
            "released": lambda: launches.run("released", released, ["digits"]),
        }
    )
    ratio, detail = timings.ratio("now", "released"), timings.describe("now", "released")
    yield Figure("the default study's wall time, over the release's", ratio, at_most=0.5, detail=detail)
    cpu = Timings(launches.cpu, {})
    yield Figure("its CPU time, likewise", cpu.ratio("now", "released"), detail=cpu.describe("now", "released"))
    count, detail = launches.differing("now", "released")
    yield Figure("trainings whose weights differ from the release's", count, detail=detail)


def _by_the_wall(contenders: dict) -> Timings:
    return interleaved(contenders, rounds=3, warm_up=False, clock=time.perf_counter)


def _released(scratch: Path) -> Path:
    """Compiled first, as an installed copy would be."""
    tree = scratch / "released"
    tree.mkdir()
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "src", ROOT / "src"], check=True)
    return tree


def _cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system
