"""What the terminal calls steps, and what it says of their progress."""

import json
import time

import pytest

from lamina.launch.folder import Launch, freeze, job_log, marker
from lamina.launch.progress import Board
from lamina.launch.summary import print_outcome
from lamina.launch.terminal import in_words
from lamina.launch.titles import step_titles
from lamina.study.load import load_study
from tests.lab import TINY_STUDY

EVERYTHING = {
    "grid": {"seed": [0, 1]},
    "analyses": {
        "similarity": {"measures": ["cka", "cka_minibatch", "rsa"], "pairs": [{"name": "both", "vary": "seed"}]},
        "skipping": {},
        "selection": {},
        "exits": {"rules": ["confidence"]},
        "stitching": [
            {"name": "seeds", "vary": "seed", "top": {"seed": 0}, "fit": ["least-squares", "task"], "steps": 2}
        ],
    },
}


def test_steps_of_one_run_are_told_apart_in_the_study_s_words(lab):
    titles = list(step_titles(lab.freeze(lab.write(EVERYTHING)).plan).values())
    assert len(set(titles)) == len(titles)
    assert {
        "prepare (bars, train)",
        "train (seed=0)",
        "cache (seed=1) [test]",
        "cache (seed=1) [train]",
        "compare (seed=1)",
        "stitch (seed=0) [bottom seed=1, task]",
        "stitch (seed=0) [control self, least squares]",
        "stitch (seed=0) [bottom seed=1, control random, task]",
        "report",
    } <= set(titles)


def test_so_are_those_of_two_studies(lab):
    studies = [load_study(lab.write({"run": {"seed": seed}}, name)) for seed, name in enumerate("ab")]
    titles = set(step_titles(freeze(studies, lab.results, preview=True).plan).values())
    assert {"train (tiny) [study a]", "train (tiny) [study b]", "report [study a]", "prepare (bars, test)"} <= titles


def test_every_step_that_can_be_long_reports_its_progress_to_the_end(lab):
    stages = set()
    for step in lab.run(lab.write(EVERYTHING)):
        lines = map(json.loads, filter(None, lab.results.step(step.key).journal.read_text().splitlines()))
        stages |= {(step.kind, e["stage"]) for e in lines if e["event"] == "progress" and e["done"] == e["total"]}
    assert stages >= {
        *((kind, "") for kind in ("prepare", "train", "cache", "skip")),
        *(("analyse", stage) for stage in ("measures", "minibatch CKA", "probes", "layer scores")),
        *(("stitch", stage) for stage in ("least squares", "descent", "scoring")),
        ("compare", "measures on a subsample"),
        ("exits", "rules"),
        ("timing", "timing"),
    }


def test_the_time_left_follows_from_the_rate_since_a_training_resumed(lab):
    frozen = lab.freeze(lab.write({"grid": {"seed": [0, 1, 2]}}, base=TINY_STUDY))
    launch, now = Launch.create(frozen), time.time()
    board = Board(launch)
    for key in (key for key in frozen.todo if key.startswith("prepare/")):
        (launch.folder / marker(key)).touch()
    journal = lab.results.step(next(key for key in frozen.todo if key.startswith("train/"))).journal
    journal.parent.mkdir(parents=True)
    entries = [
        {"event": "start", "time": now - 600, "format": 1, "attempt": "a", "launch": frozen.launch, "params": {}},
        {"event": "progress", "time": now - 600, "done": 400, "total": 1000},
        {"event": "progress", "time": now, "done": 500, "total": 1000},
    ]
    journal.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    list(board.update())
    # 100 steps took 10 minutes. The two trainings that wait are taken to need an hour each, as this one will have.
    assert list(board.rows()) == [("train (seed=0)", (500, 1000), "500/1,000, 50 min left")]
    assert board.counts().endswith("; about 2 h 50 min to go, and 3 steps not yet timed")


@pytest.mark.parametrize(("seconds", "words"), [(7.4, "7 s"), (150, "2 min"), (3599, "1 h 00 min")])
def test_times_in_words(seconds, words):
    assert in_words(seconds) == words


def test_failures_that_are_not_shown_are_counted_by_step(lab, capsys):
    launch = Launch.create(lab.freeze(lab.write()))
    for number, cause in enumerate("abcddde"):
        (log := launch.folder / job_log(f"fetch/{number}")).parent.mkdir(parents=True, exist_ok=True)
        log.write_text(cause)
    assert print_outcome(launch) == 1
    assert "error: 4 more steps failed" in capsys.readouterr().err
