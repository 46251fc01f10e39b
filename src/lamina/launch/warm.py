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
from lamina.study.step import KINDS, Step

COLD = "LAMINA_COLD"
"""Set it to anything but nothing, and every job starts as a new process."""

_LIBRARIES = {
    "model": ("torch",),
    "model.timm": ("timm",),
    "model.hf": ("transformers.modeling_utils", "transformers.models.auto.tokenization_auto"),
    # Every optimiser imports it on its first use.
    "train": ("torch._dynamo",),
    "source.builtin": ("sklearn.datasets",),
}
"""What a costly step will import, by a key that is anywhere in its settings."""
_ALWAYS = ("numpy.random", "pyarrow.parquet", "pyarrow.compute", "pandas")
"""Arrow imports pandas the first time that it makes an array."""


@contextlib.contextmanager
def warm_processes(frozen: FrozenPlan, plan: Path, keys: Collection[str], *, is_local: bool = True) -> Iterator[None]:
    """Within this, those of the steps `keys` that run on this machine start warm. `plan` is the file of `frozen`.

    Steps that run no model have a process of their own, and so neither wait for torch nor hold it. Unless the launch
    `is_local`, there is no other.
    """
    libraries: dict[str, set[str]] = {}
    # Elsewhere than on Linux, system libraries do not survive a fork.
    for key in keys & frozen.plan.steps.keys() if sys.platform == "linux" and not os.environ.get(COLD) else ():
        step = frozen.plan.steps[key]
        libraries.setdefault(step.kind, set()).update(_libraries_of(step))
    light = [kind for kind, needed in libraries.items() if "torch" not in needed]
    heavy = [kind for kind, needed in libraries.items() if "torch" in needed and is_local]
    with contextlib.ExitStack() as servers:
        for kinds in filter(None, (heavy, light)):
            modules = [*_ALWAYS, *sorted({name for kind in kinds for name in libraries[kind]})]
            modules += [f"lamina.steps.{kind}" for kind in kinds]
            # As when the temporary folder's path is too long for a socket. The jobs then start cold.
            with contextlib.suppress(OSError):
                servers.enter_context(_server(plan, kinds, modules))
        yield


def _libraries_of(step: Step) -> Iterable[str]:
    """A wrong guess costs only time: a job imports whatever it lacks."""
    if not KINDS[step.kind].costly:
        measures = step.kind != "tables" and any(key.startswith("cache/") for key in step.inputs.values())
        return ["scipy.stats"] if measures else ["matplotlib.figure"] if step.kind == "report" else []
    keys = [f".{key}." for key in flatten(step.settings)]
    return (name for part, names in _LIBRARIES.items() if any(f".{part}." in key for key in keys) for name in names)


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
