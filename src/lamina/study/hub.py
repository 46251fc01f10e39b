"""Pinning a Hub repository to one commit."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from lamina.store.records import digest_of, read_record, write_record
from lamina.study.document import Document, KeyPath
from lamina.study.places import TIMEOUT_SECONDS
from lamina.study.sources import Sources

RepoType = Literal["model", "dataset"]

_COMMIT = re.compile(r"[0-9a-f]{40}")


def split_revision(name: str) -> tuple[str, str | None]:
    """The two parts of `id@revision`."""
    repo_id, _, revision = name.partition("@")
    return repo_id, revision or None


def pin_hub(sources: Sources, document: Document, where: KeyPath, repo_id: str, repo_type: RepoType) -> str:
    """The commit of `id` or `id@revision`.

    The Hub is asked once for each store, so a later push to the repository changes no result. In a preview, a
    repository that cannot be reached gets a provisional stand-in.
    """
    name, revision = split_revision(repo_id)
    key = [repo_type, name, revision or "main"]

    def pin() -> str:
        try:
            found = str(remembered(sources, key, lambda: _ask_commit(name, revision, repo_type)))
        except ConnectionError as error:
            return sources.unavailable(document.error(where, str(error)), key)
        if not sources.provisional:
            with contextlib.suppress(OSError):  # A site may offer a cache that its users cannot write.
                (pins := _pins(name, revision, repo_type)).mkdir(parents=True, exist_ok=True)
                (pins / found).touch()
        return found

    commit = revision if revision and _COMMIT.fullmatch(revision) else sources.once(tuple(key), pin)
    if repo_type == "model":
        sources.hub_models[commit] = name
    return commit


def remembered(sources: Sources, key: list[str], ask: Callable[[], Any] | None) -> Any:
    """What the Hub answered when this store first asked. A preview records nothing, and no `ask` gives None."""
    words = re.sub(r"[^a-z0-9]+", "-", " ".join(key[:2]).lower())[:80]
    path = sources.results.store / "hub" / f"{words}-{digest_of(key)[:16]}.json"
    if path.exists():
        return read_record(path)["answer"]
    if ask is None:
        return None
    answer = ask()
    if not sources.provisional:
        write_record(path, {"question": key, "answer": answer})
    return answer


def _ask_commit(name: str, revision: str | None, repo_type: RepoType) -> str:
    """Raises ConnectionError, with the cause and the cure."""
    import huggingface_hub
    from huggingface_hub import errors

    try:
        info = huggingface_hub.HfApi().repo_info(name, revision=revision, repo_type=repo_type, timeout=TIMEOUT_SECONDS)
        return str(info.sha)
    except errors.HFValidationError:
        problem = "is neither a folder nor a Hub id such as owner/name"
    except errors.RevisionNotFoundError:
        problem = f"has no revision '{revision}' on the Hub"
    except errors.RepositoryNotFoundError:
        problem = f"is not a {repo_type} on the Hub, or is private or gated; check the name, or run `hf auth login`"
    except Exception as error:  # The HTTP client's errors share no base with the Hub's own.
        if commit := _downloaded_commit(name, revision, repo_type):
            return commit
        cause = " ".join(str(error).split()) or type(error).__name__
        problem = f"cannot be reached on the Hub ({cause}); run once with a connection, or name a local folder"
    raise ConnectionError(f"'{name}' {problem}")


def cache_of(name: str, repo_type: RepoType) -> Path:
    """The repository's folder in huggingface_hub's own cache, which is all that a cluster without a connection has."""
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join([f"{repo_type}s", *name.split("/")]))


def notes_on(name: str, repo_type: RepoType) -> Path:
    """What a new results folder would ask the Hub lies beside the downloads, and is copied and deleted with them."""
    return cache_of(name, repo_type) / ".lamina"


def _pins(name: str, revision: str | None, repo_type: RepoType) -> Path:
    """A download by commit leaves the cache's `refs` as they are, and other programs rely on those."""
    return notes_on(name, repo_type) / f"pins-{digest_of(revision or 'main')[:16]}"


def _downloaded_commit(name: str, revision: str | None, repo_type: RepoType) -> str | None:
    """The one that lamina last used, or else the one that another program downloaded."""
    folder = cache_of(name, repo_type)
    pins = [pin for pin in _pins(name, revision, repo_type).glob("*") if (folder / "snapshots" / pin.name).is_dir()]
    if pins:
        return max(pins, key=lambda pin: pin.stat().st_mtime_ns).name
    ref = folder / "refs" / (revision or "main")
    return ref.read_text().strip() if ref.is_file() else None
