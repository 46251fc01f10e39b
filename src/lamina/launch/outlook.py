"""What the terminal shows before a launch: warnings, the state of each step, and the work that is left."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rich.filesize import decimal

from lamina.launch.estimates import Estimates
from lamina.launch.terminal import MOST_ROWS, OUT, in_words, print_table, print_warning
from lamina.launch.titles import step_titles
from lamina.store.disk import nearest_existing
from lamina.study.frozen import FrozenPlan
from lamina.study.machine import local_gpus


def print_caveats(frozen: FrozenPlan, further: Sequence[str] = ()) -> None:
    for notice in (*frozen.plan.notices, *further):
        print_warning(notice)
    idle = [key for key in frozen.todo if key.startswith(("train/", "cache/")) and frozen.plan.needs[key].gpus is None]
    if idle and local_gpus():
        print_warning(
            "there is a GPU, but jobs use the CPU unless told: `resources: {train: {gpus: 1}, cache: {gpus: 1}}`"
        )
    outdated = Counter(frozen.plan.steps[key].kind for key, s in frozen.statuses.items() if s.state == "outdated")
    if outdated:
        counts = ", ".join(f"{count} {kind}" for kind, count in outdated.items())
        print_warning(f"outdated steps ({counts}): their code has changed. They are kept until --refresh outdated")


def print_status(frozen: FrozenPlan) -> None:
    steps, states = frozen.plan.steps, ("done", "outdated", "todo")
    counts = Counter[tuple[str, str]]((steps[key].kind, status.state) for key, status in frozen.statuses.items())
    rows = [[kind, *(str(counts[kind, state] or "") for state in states)] for kind in frozen.plan.kinds]
    print_table(["step", *states], [row for row in rows if any(row[1:])])
    titles = step_titles(frozen.plan)
    lines = [f"{s.state}: {titles[key]}: {s.why}" for key, s in frozen.statuses.items() if s.state != "done"]
    OUT.print("\n".join(lines[:MOST_ROWS]) or "Everything is up to date.")
    if len(lines) > MOST_ROWS:
        OUT.print(f"... and {len(lines) - MOST_ROWS} more; `lamina status --json` lists them all")


def print_outlook(frozen: FrozenPlan) -> None:
    if not (todo := frozen.todo):
        return
    estimates = Estimates(frozen)
    found = {key: estimates.of(key) for key in todo}
    gpus = {key: frozen.plan.needs[key].gpus or 0 for key in todo}
    kinds: dict[str, list[str]] = defaultdict(list)
    for key in todo:
        kinds[frozen.plan.steps[key].kind].append(key)

    def row(name: str, keys: Sequence[str]) -> list[str]:
        times = [found[key].seconds for key in keys]
        on_gpus = [None if (time := found[key].seconds) is None else time * gpus[key] for key in keys if gpus[key]]
        asked = Counter(gpus[key] for key in keys if gpus[key])
        return [
            name,
            str(len(keys)),
            " + ".join(f"{jobs} × {count}" for count, jobs in sorted(asked.items())),
            _total(times, in_words),
            _total(on_gpus, in_words),
            _total([found[key].bytes for key in keys], lambda size: decimal(round(size))),
        ]

    rows = [row(kind, kinds[kind]) for kind in frozen.plan.kinds if kind in kinds]
    print_table(["left to do", "jobs", "jobs × GPUs", "time", "GPU time", "disk"], [*rows, row("all", todo)])
    free = shutil.disk_usage(nearest_existing(frozen.results.root)).free
    asking = sum(map(bool, gpus.values()))
    asks = f"{asking} of these jobs ask for {sum(gpus.values())} GPUs in all" if asking else "No job asks for a GPU"
    OUT.print(f"{asks}. Times are estimates, summed over jobs. The disk has {decimal(free)} free.")
    untimed, unsized = ([key for key in todo if getattr(found[key], what) is None] for what in ("seconds", "bytes"))
    lacking = {"time and disk": untimed} if untimed == unsized else {"time": untimed, "disk": unsized}
    for noun, unknown in lacking.items():
        if counts := Counter(frozen.plan.steps[key].kind for key in unknown):
            listed = ", ".join(f"{count} {kind}" for kind, count in counts.items())
            OUT.print(f"No similar step has finished, so there is nothing to go by for the {noun} of: {listed}.")
    if (size := sum(one.bytes or 0 for one in found.values())) > free:
        print_warning(f"the results will take about {decimal(size)} more; make room, or give another --results")


def _total(values: Sequence[float | None], words: Callable[[float], str]) -> str:
    """A sum that leaves some steps out is a lower bound."""
    known = [value for value in values if value is not None]
    if not known:
        return "unknown" if values else ""
    return f"{'over ' * (len(known) < len(values))}{words(sum(known))}"
