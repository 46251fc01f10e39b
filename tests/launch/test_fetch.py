import subprocess
import sys
from types import SimpleNamespace

import pytest

from lamina.errors import InputError
from lamina.launch.flow import Flow
from lamina.launch.folder import Launch
from lamina.launch.rules import Rules


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [{"hf": "sentence-transformers/all-MiniLM-L6-v2"}, {"timm": "resnet18.a1_in1k", "head": "new"}]
)
def test_after_the_fetch_a_job_needs_no_network(lab, model):
    (lab.folder / "texts.csv").write_text("text,label\ngood film,yes\nbad film,no\n")
    files = (
        {"task": "text-classification", "files": {"test": "texts.csv"}}
        if "hf" in model
        else {"files": {"test": "test.parquet"}, "limit": {"test": 3}}
    )
    try:
        frozen = lab.freeze(lab.write({"datasets": {"data": files}, "models": {"model": model}}, base={}))
    except InputError as error:
        if "cannot be reached" not in str(error):
            raise
        pytest.skip("the Hub cannot be reached")
    environment = lab.environment(HF_HUB_CACHE=str(lab.folder / "empty cache"), **Launch.create(frozen).environment())

    def call(*arguments, **extra):
        return subprocess.run(
            [sys.executable, "-m", *arguments], env=environment | extra, capture_output=True, text=True
        )

    (commit,) = frozen.plan.hub_models
    assert call("lamina.launch.fetch", commit, HF_HUB_OFFLINE="1").returncode == 1
    assert call("lamina.launch.fetch", commit).returncode == 0
    for key in frozen.todo:
        if key.startswith(("prepare/", "cache/")):
            done = call("lamina.steps", *key.split("/"), HF_HUB_OFFLINE="1")
            assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("local", [True, False])
def test_only_jobs_on_a_cluster_wait_for_the_fetch(lab, monkeypatch, local):
    commit = "a" * 40
    monkeypatch.setattr("lamina.study.hub._ask_commit", lambda *_: commit)
    models = {"model": {"timm": "resnet18.a1_in1k", "head": "new"}}
    frozen = lab.freeze(lab.write({"datasets": {"digits": {"builtin": "digits"}}, "models": models}, base={}))
    session = SimpleNamespace(flow=lambda: Flow(Launch.create(frozen), is_own=False))
    module = SimpleNamespace(is_main_snakefile=lambda: False)
    workflow = SimpleNamespace(lamina=session, modifier=module, add_rule=None, is_main_process=True, local_exec=local)
    monkeypatch.chdir(lab.folder)
    rules = Rules(workflow)
    waiting = {
        step.kind
        for step in frozen.plan.steps.values()
        if any(file.endswith(f"done/fetch/{commit}") for file in rules.inputs(step.kind)(step))
    }
    assert waiting == (set() if local else {"cache"})
