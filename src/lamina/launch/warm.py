"""The warm processes of one launch: what they load, and how long they live. `lamina.steps.warm` is the other end."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from lamina.steps.warm.client import address_file, conditions
from lamina.study.dotted import flatten
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.build import Plan
from lamina.study.step import Step

COLD = "LAMINA_COLD"
"""Set it to anything but nothing, and every job starts as a new process."""

_ALWAYS = ("numpy.random", "pyarrow.parquet", "pyarrow.compute", "pandas")
"""Arrow imports pandas the first time that it makes an array."""
_OF_KINDS = {"train": ("torch._dynamo",), "analyse": ("scipy.stats",), "report": ("matplotlib.figure",)}
_OF_SETTINGS = {
    "model.timm": ("timm",),
    "model.hf": ("transformers.modeling_utils", "transformers.models.auto.tokenization_auto"),
    "source.builtin": ("sklearn.datasets",),
}
"""The libraries that a step imports late, by its kind or by a key that is anywhere in its settings."""


@contextlib.contextmanager
def warm_processes(frozen: FrozenPlan, plan: Path, keys: Collection[str], *, is_local: bool = True) -> Iterator[None]:
    """Within this, those of the steps `keys` that run on this machine start warm. `plan` is the file of `frozen`.

    Steps that run no model have a process of their own, and so neither wait for torch nor hold it. Unless the launch
    `is_local`, there is no other.
    """
    # Elsewhere than on Linux, system libraries do not survive a fork.
    is_possible = sys.platform == "linux" and not os.environ.get(COLD)
    steps = [step for key, step in frozen.plan.steps.items() if is_possible and key in keys]
    with contextlib.ExitStack() as servers:
        for runs_model in (True, False) if is_local else (False,):
            if own := [step for step in steps if frozen.plan.kinds[step.kind].runs_model == runs_model]:
                # As when the temporary folder's path is too long for a socket. The jobs then start cold.
                with contextlib.suppress(OSError):
                    servers.enter_context(_server(plan, {step.kind for step in own}, modules_of(frozen.plan, own)))
        yield


def modules_of(plan: Plan, steps: Collection[Step]) -> list[str]:
    """Libraries first. A wrong guess costs only time, since a job imports whatever it lacks."""
    libraries = set(_ALWAYS)
    for step in steps:
        kind = plan.kinds[step.kind]
        libraries.update(_OF_KINDS.get(step.kind, ()), ["torch"] * kind.runs_model)
        keys = "".join(f".{key}." for key in flatten(step.settings)) if kind.runs_model or kind.costly else ""
        libraries.update(name for part, names in _OF_SETTINGS.items() if f".{part}." in keys for name in names)
    return [*sorted(libraries), *sorted({name for step in steps for name in plan.code[step.key].modules})]


@contextlib.contextmanager
def _server(plan: Path, kinds: Collection[str], modules: Iterable[str]) -> Iterator[None]:
    """In a process group of its own, so that it outlives any stop of the launch for long enough to clean up."""
    with contextlib.ExitStack() as held:
        private = Path(tempfile.mkdtemp(prefix="lamina-"))  # Only its owner can enter it.
        held.callback(shutil.rmtree, private, ignore_errors=True)
        address = {"socket": str(private / "jobs"), "conditions": conditions()}
        with socket.create_server(address["socket"], family=socket.AF_UNIX, backlog=socket.SOMAXCONN) as listener:
            command = [sys.executable, "-m", "lamina.steps.warm", str(listener.fileno()), str(plan), *modules]
            log = held.enter_context(plan.with_name("warm.log").open("a"))
            held.enter_context(
                subprocess.Popen(
                    command,
                    cwd=plan.parent,  # As for the jobs, since Python looks for modules there first.
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[listener.fileno()],
                    process_group=0,
                )
            )
        for path in (address_file(plan, kind) for kind in kinds):
            path.parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(address))
            held.callback(path.unlink, missing_ok=True)
        yield
