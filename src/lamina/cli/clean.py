"""`lamina clean`."""

import shutil
from typing import Annotated

import typer
from rich.filesize import decimal

from lamina.cli.options import DEFAULT_RESULTS, ResultsOption, load_studies
from lamina.errors import InputError
from lamina.launch.folder import results_at, sole_launcher
from lamina.launch.terminal import OUT, print_warning
from lamina.store import sweep
from lamina.store.manifest import read_manifest
from lamina.study.plan.build import make_plan


def clean(
    studies: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY]...", help="Also keep what these need as they are now.")
    ] = None,
    results: ResultsOption = DEFAULT_RESULTS,
    caches: Annotated[
        bool, typer.Option("--caches", help="Also the feature caches and tokens that studies do use.")
    ] = False,
    delete: Annotated[bool, typer.Option("--delete", help="Delete. Without this, only list.")] = False,
) -> None:
    """List what no study uses, with sizes, and delete it when told to.

    A study uses the steps of its last whole run and of any run since, for as long as its folder is in the results.
    """
    store = results_at(results)
    if not store.store.is_dir():
        raise InputError(f"{store.root} holds no results; give --results")
    claims = sweep.claims(store)
    used = set[str]().union(*claims.values(), make_plan(load_studies(studies, (), ()), store).steps if studies else ())
    stored = sweep.stored_steps(store)
    actions = {key: sweep.delete for key in stored if key not in used}
    for key in stored if caches else ():
        if key in used and key.startswith("cache/") and (m := read_manifest(store.step(key))) and not m.dropped:
            actions[key] = sweep.drop_cache
        elif key.startswith("tokenise/"):
            actions[key] = sweep.delete
    sizes = {key: sweep.size_of(store.step(key).path) for key in actions}
    OUT.print(f"Studies: {', '.join(claims) or 'none'}")
    for key, size in sorted(sizes.items(), key=lambda item: -item[1]):
        OUT.print(f"{decimal(size):>9}  {key}{'  (in use; remade when a step needs it)' if key in used else ''}")
    if not delete:
        OUT.print(f"{decimal(sum(sizes.values()))} can be freed; add --delete." if sizes else "Nothing to free.")
        return
    with sole_launcher(store, claims):
        busy = [key for key, action in actions.items() if not action(store.step(key))]
        # A job that outlived its launcher still reads its plan.
        if not any(store.step(key).has_writer() for key in sweep.stored_steps(store)):
            shutil.rmtree(store.scratch / "launches", ignore_errors=True)
    for key in busy:
        print_warning(f"{key} is kept, because a job is at work on it")
    OUT.print(f"Freed {decimal(sum(size for key, size in sizes.items() if key not in busy))}.")
