"""`python -m lamina.launch.fetch COMMIT`: put a Hub model in the shared cache, for compute nodes with no network."""

import json
import re
import sys
from collections.abc import Iterable
from pathlib import PurePosixPath

from lamina.study.frozen import inherited_plan
from lamina.study.places import ADAPTER_CONFIG, Place

_SMALL = (".json", ".txt", ".model", ".jinja")


def fetch(repository: str, commit: str, subfolders: Iterable[str] = ()) -> None:
    """Its settings and tokenizer, its weights and its adapter in one format, and its sentence-transformers modules."""
    from huggingface_hub import HfApi, hf_hub_download

    files = [PurePosixPath(file.rfilename) for file in HfApi().model_info(repository, revision=commit).siblings or []]
    tops = ["", *subfolders]
    modules = [
        (top, module) for top in tops for module in Place(repository, commit, top).settings("modules.json") or ()
    ]
    for folder in {*map(PurePosixPath, tops), *(PurePosixPath(top, module["path"]) for top, module in modules)}:
        names = [file.name for file in files if file.parent == folder]
        wanted = [name for name in names if name.endswith(_SMALL)]
        for safe, pickled in (("model", "pytorch_model"), ("adapter_model", "adapter_model")):
            weights = [name for name in names if name.startswith(safe) and name.endswith(".safetensors")]
            wanted += weights or [name for name in names if name.startswith(pickled) and name.endswith(".bin")]
        for name in wanted:
            hf_hub_download(repository, str(folder / name), revision=commit)


def is_cached(repository: str, commit: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    names = ("config.json", ADAPTER_CONFIG, "modules.json")
    return any(isinstance(try_to_load_from_cache(repository, name, revision=commit), str) for name in names)


def main(commit: str) -> None:
    plan = inherited_plan().plan
    repository, settings = plan.hub_models[commit], json.dumps([step.settings for step in plan.steps.values()])
    try:
        fetch(repository, commit, set(re.findall(rf'"{re.escape(repository)}:([^"]+)"', settings)))
    except Exception as error:  # The HTTP client's errors share no base with the Hub's own.
        # A launching machine may be offline too, with a cache that was filled by hand.
        if not is_cached(repository, commit):
            sys.exit(f"cannot download '{repository}': {error}")


if __name__ == "__main__":
    main(sys.argv[1])
