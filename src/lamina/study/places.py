"""A folder of model files, on disk or in a commit of a Hub repository. Planning and jobs read it alike."""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from lamina.errors import InputError

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""In the order in which transformers prefers them."""
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
ADAPTER_CONFIG = "adapter_config.json"
TIMEOUT_SECONDS = 10
"""For a question to the Hub."""


@dataclass(frozen=True)
class Place:
    name: str
    """A path or, with `commit`, a Hub id."""
    commit: str | None = None
    subfolder: str = ""
    """Within a Hub repository."""

    @classmethod
    def on_hub(cls, pinned: str, commit: str) -> Self:
        """From `id` or `id:subfolder`."""
        name, _, subfolder = pinned.partition(":")
        return cls(name.partition("@")[0], commit, subfolder)

    def __str__(self) -> str:
        return f"{self.name}:{self.subfolder}" if self.subfolder else self.name

    def __truediv__(self, subfolder: str) -> Self:
        if not self.commit:
            return replace(self, name=str(Path(self.name, subfolder)))
        return replace(self, subfolder=str(PurePosixPath(self.subfolder, subfolder)).removesuffix("."))

    @property
    def options(self) -> dict[str, str]:
        """What the libraries' `from_pretrained` takes beside `name`."""
        return {"revision": self.commit, "subfolder": self.subfolder} if self.commit else {}

    @property
    def unanswered(self) -> str | None:
        """Why the Hub does not list the files, if it does not. Only those in its cache then count."""
        return _listing(self.name, self.commit)[1] if self.commit else None

    @property
    def listed(self) -> frozenset[str]:
        """All files of the commit, if the Hub lists them."""
        return _listing(self.name, self.commit)[0] if self.commit else frozenset()

    def has(self, *names: str) -> bool:
        """Any of these, without downloading it."""
        if not self.commit:
            return any(Path(self.name, name).is_file() for name in names)
        return any(self._cached(name) or self._inner(name) in self.listed for name in names)

    def file(self, *names: str) -> Path | None:
        """The first of these that is there, downloaded if need be."""
        if (name := next(filter(self.has, names), None)) is None:
            return None
        return (self._cached(name) or self.download(name)) if self.commit else Path(self.name, name)

    def settings(self, *names: str) -> Any:
        """The content of the first of these JSON files that is there, or None."""
        if (path := self.file(*names)) is None:
            return None
        try:
            content = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise damaged(path, f"readable JSON ({error})") from None
        if not isinstance(content, list if path.name == "modules.json" else dict):
            raise damaged(path, "what its library writes")
        return content

    def _inner(self, name: str) -> str:
        return str(PurePosixPath(self.subfolder, name))

    def _cached(self, name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.name, self._inner(name), revision=self.commit)
        return Path(found) if isinstance(found, str) else None

    def download(self, name: str, *, again: bool = False) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.name, self._inner(name), revision=self.commit, force_download=again))
        except Exception as error:  # The HTTP client's errors share no base with the Hub's own.
            cure = "check the connection and, if the model is gated, run `hf auth login`"
            raise InputError(
                f"cannot download the {name} of '{self}' ({' '.join(str(error).split())}); {cure}"
            ) from None


@functools.cache
def _listing(repository: str, commit: str) -> tuple[frozenset[str], str | None]:
    """The files of a commit, or else why they are unknown."""
    from huggingface_hub import HfApi

    try:
        files = HfApi().model_info(repository, revision=commit, timeout=TIMEOUT_SECONDS).siblings or ()
    except Exception as error:  # As above.
        return frozenset(), " ".join(str(error).split()) or type(error).__name__
    return frozenset(file.rfilename for file in files), None


def damaged(path: Path, wanted: str) -> InputError:
    """The error for a file that cannot be read, with what a failed download left in its place."""
    with path.open("rb") as file:
        start = file.read(200).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        return InputError(f"{path} is a Git LFS pointer, and not the file itself; run `git lfs pull` in its repository")
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        return InputError(f"{path} is a web page, and not the file that it shows; download the raw file")
    return InputError(f"{path} is {f'not {wanted}' if start else 'empty'}; copy, download or save it again")
