import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import yaml

from lamina.errors import InputError
from lamina.launch.fetch import fetch, fetch_model
from lamina.launch.flow import Flow
from lamina.launch.folder import Launch
from lamina.launch.rules import Rules
from lamina.study import places
from tests.lab import bars, png
from tests.launch.hub import COMMIT, serving

WEIGHTS = safetensors.numpy.save({"weight": np.ones(64, np.float32)})
CONFIG = json.dumps({"model_type": "bert", "architectures": ["BertModel"]})
SHARDS = ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors")
MODULES = [
    {"path": path, "type": f"sentence_transformers.models.{kind}"}
    for path, kind in (("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Dense", "Dense"))
]
REPOSITORIES = {
    "plain": {"config.json": CONFIG, "model.safetensors": WEIGHTS},
    "sharded": {
        "config.json": CONFIG,
        "model.safetensors.index.json": json.dumps({"weight_map": dict(zip("ab", SHARDS, strict=True))}),
        **dict.fromkeys(SHARDS, WEIGHTS),
    },
    "adapter": {"config.json": CONFIG, "adapter_config.json": "{}", "adapter_model.safetensors": WEIGHTS},
    "sentences": {
        "config.json": CONFIG,
        "model.safetensors": WEIGHTS,
        "modules.json": json.dumps(MODULES),
        "1_Pooling/config.json": "{}",
        "2_Dense/config.json": "{}",
        "2_Dense/model.safetensors": WEIGHTS,
    },
}


@pytest.fixture
def cached(offline, tmp_path):
    places._listing.cache_clear()
    snapshot = tmp_path / "hub/models--me--model/snapshots" / COMMIT

    def write(files):
        for name, content in files.items():
            (snapshot / name).parent.mkdir(parents=True, exist_ok=True)
            (snapshot / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return snapshot

    yield write
    places._listing.cache_clear()


@pytest.mark.parametrize("kind", REPOSITORIES)
def test_with_no_connection_every_weight_file_must_be_cached_and_whole(cached, kind):
    for name in (name for name in REPOSITORIES[kind] if name.endswith(".safetensors")):
        snapshot = cached(REPOSITORIES[kind])
        fetch_model("me/model", COMMIT)
        (snapshot / name).write_bytes(WEIGHTS[:-8])
        with pytest.raises(InputError, match="cannot download"):
            fetch_model("me/model", COMMIT)
        (snapshot / name).unlink()
        with pytest.raises(InputError, match="cannot download"):
            fetch_model("me/model", COMMIT)


@pytest.mark.parametrize("pretrained", [True, False])
def test_an_architecture_alone_needs_no_weights(lab, cached, pretrained):
    cached({"config.json": CONFIG})
    (lab.folder / "texts.csv").write_text("text,label\ngood film,yes\nbad film,no\n")
    data = {"task": "text-classification", "files": {"test": "texts.csv"}}
    model = {"hf": f"me/model@{COMMIT}", "pretrained": pretrained}
    plan = lab.freeze(lab.write({"datasets": {"data": data}, "models": {"model": model}}, base={})).plan
    if pretrained:
        with pytest.raises(InputError, match="cannot download the weights of 'me/model'"):
            fetch(plan, COMMIT)
    else:
        fetch(plan, COMMIT)


_FETCH_OR_PREPARE = """
import json, pathlib, sys
from lamina.data.prepared import PreparedSplit
from lamina.launch.fetch import downloads_of, fetch
from lamina.launch.folder import freeze
from lamina.steps.runner import run_step
from lamina.store.layout import Results
from lamina.study.load import load_studies

results = Results(pathlib.Path(sys.argv[1]).absolute())
frozen = freeze(load_studies(["texts.yaml", "images.yaml"]), results, preview=False)
rows = []
for key, step in frozen.plan.steps.items():
    for download in downloads_of(frozen.plan, step):
        fetch(frozen.plan, download)
    if step.kind == "prepare" and sys.argv[1] == "offline":
        assert run_step(frozen, key) == 0
        split = PreparedSplit(frozen.results.step(key).path)
        rows.append([split.summary.classes[label] for label in split.column("label")])
print(json.dumps({"ids": list(frozen.plan.steps), "rows": rows}))
"""


@pytest.mark.slow
def test_what_was_fetched_works_offline_in_a_new_results_folder(lab):
    card = {
        "configs": [
            {"config_name": name, "data_files": [{"split": one, "path": f"{name}/{one}*"} for one in ("test", "other")]}
            for name in ("unused", "used")
        ],
        "dataset_info": [
            {
                "config_name": "used",
                "features": [
                    {"name": "text", "dtype": "string"},
                    {"name": "label", "dtype": {"class_label": {"names": {"0": "unkind", "1": "kind"}}}},
                ],
            }
        ],
    }
    table = "text,label\ngood film,1\nbad film,0\n"
    texts = {
        f"{name}.csv": table for name in ("unused/test", "unused/other", "used/test-0", "used/test-1", "used/other")
    }
    pictures = {
        f"test/{name}.png": png(pixels) for name, pixels in zip(("cat/a", "dog/[b]"), bars(2, 0)[0], strict=True)
    }
    model = REPOSITORIES["sharded"] | {"pytorch_model.bin": "unwanted"}
    repositories = {
        "datasets/me/texts": texts | {"README.md": f"---\n{yaml.safe_dump(card)}---\n"},
        "datasets/me/images": pictures | {"README.md": "Pictures."},
        "me/model": model,
    }
    data = {"task": "text-classification", "hub": "me/texts", "subset": "used"}
    lab.write({"datasets": {"data": data}, "models": {"model": {"hf": "me/model"}}}, name="texts", base={})
    lab.write({"datasets": {"bars": {"files": None, "hub": "me/images"}}, "run": {"train": None}}, name="images")

    def call(results, **extra):
        environment = lab.environment(HF_HOME=str(lab.folder / "home"), HF_UPDATE_DOWNLOAD_COUNTS="0", **extra)
        command = [sys.executable, "-c", _FETCH_OR_PREPARE, results]
        done = subprocess.run(command, cwd=lab.folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    with serving(repositories) as address:
        online = call("online", HF_ENDPOINT=address)
    offline = call("offline", HF_ENDPOINT=address, HF_HUB_OFFLINE="1")
    assert offline == {"ids": online["ids"], "rows": [["kind", "unkind"] * 2, ["cat", "dog"]]}
    downloaded = {path.name for path in lab.folder.glob("home/hub/*/snapshots/**/*")}
    assert downloaded >= {*SHARDS, "test-0.csv", "test-1.csv"}
    assert downloaded.isdisjoint({"pytorch_model.bin", "other.csv", "unused"})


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
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(lab.folder / "hub"))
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
