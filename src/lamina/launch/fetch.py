"""`python -m lamina.launch.fetch COMMIT`: put a Hub model in the shared cache, for compute nodes with no network."""

import sys

from lamina.study.frozen import inherited_plan

_SMALL = (".json", ".txt", ".model", ".jinja")


def fetch(repository: str, commit: str) -> None:
    """Its settings and tokenizer, and its weights in one format."""
    from huggingface_hub import HfApi, hf_hub_download

    siblings = HfApi().model_info(repository, revision=commit).siblings or []
    names = [file.rfilename for file in siblings if "/" not in file.rfilename]
    weights = [name for name in names if name.startswith("model") and name.endswith(".safetensors")]
    weights = weights or [name for name in names if name.startswith("pytorch_model") and name.endswith(".bin")]
    for name in (*(name for name in names if name.endswith(_SMALL)), *weights):
        hf_hub_download(repository, name, revision=commit)


def is_cached(repository: str, commit: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(repository, "config.json", revision=commit), str)


def main(commit: str) -> None:
    repository = inherited_plan().plan.hub_models[commit]
    try:
        fetch(repository, commit)
    except Exception as error:  # The HTTP client's errors share no base with the Hub's own.
        # A launching machine may be offline too, with a cache that was filled by hand.
        if not is_cached(repository, commit):
            sys.exit(f"cannot download '{repository}': {error}")


if __name__ == "__main__":
    main(sys.argv[1])
