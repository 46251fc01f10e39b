"""What `lamina status` says of the work that is left."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rich.filesize import decimal

from lamina.launch.estimates import Estimates
from lamina.launch.progress import in_words
from lamina.launch.summary import OUT, print_table, print_warning
from lamina.study.frozen import FrozenPlan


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
    root = frozen.results.root
    free = shutil.disk_usage(next(folder for folder in (root, *root.parents) if folder.exists())).free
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
