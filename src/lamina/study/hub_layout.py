"""What `datasets` makes of a data set in the Hub's layout, in a form that can be read again with no connection."""

import contextlib
import dataclasses
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.store.records import digest_of, read_record, write_record
from lamina.study.hub import notes_on

READ_DIRECTLY = ("parquet", "csv")
"""`datasets` would fetch every split and store a second copy, and its CSV reader loses rows that hold quotes."""
_NOT_OPTIONS = ("name", "version", "data_dir", "data_files", "description", "features")


@dataclass(frozen=True)
class Layout:
    builder: str
    """One of those that come with `datasets`, such as `parquet` or `imagefolder`."""
    files: dict[str, list[str]]
    """By split: paths, or addresses on the Hub."""
    features: dict[str, Any] | None
    """The columns, if the data set's card declares them."""
    options: dict[str, Any]
    """What else the card tells the builder."""

    def read_for(self, part: str) -> dict[str, list[str]]:
        """The files behind one split. A builder may find the classes by looking at all splits."""
        return {part: self.files[part]} if self.builder in READ_DIRECTLY else self.files


def layout_of(location: str, commit: str | None, subset: str | None) -> Layout:
    """Of a folder, or of a repository at a commit, about which the Hub is asked once. No data is downloaded."""
    if not commit:
        return _ask(location, None, subset)
    note = notes_on(location, "dataset") / f"layout-{digest_of([commit, subset])[:16]}.json"
    if note.exists():
        return Layout(**read_record(note))
    layout = _ask(location, commit, subset)
    with contextlib.suppress(OSError):  # A site may offer a cache that its users cannot write.
        write_record(note, asdict(layout))
    return layout


def local_files(location: str, commit: str | None, files: list[str]) -> list[Path]:
    """Those of a repository are downloaded, unless they are in huggingface_hub's cache."""
    from huggingface_hub import hf_hub_download

    def local(file: str) -> str:
        if file.startswith(start := f"hf://datasets/{location}@{commit}/"):
            return str(hf_hub_download(location, file.removeprefix(start), repo_type="dataset", revision=commit))
        from datasets import DownloadManager

        return str(DownloadManager().download(file))

    try:
        return [Path(local(file)) for file in files]
    except Exception as error:  # The HTTP client's errors share no base with the Hub's own.
        cure = "check the connection and, if the data set is gated, run `hf auth login`"
        raise InputError(f"'{location}' cannot be downloaded ({' '.join(str(error).split())}); {cure}") from None


def _ask(location: str, commit: str | None, subset: str | None) -> Layout:
    import datasets

    if commit and Path(location).exists():
        raise InputError(f"`datasets` would read {Path(location).absolute()} in place of the Hub's; run from elsewhere")
    try:
        builder = datasets.load_dataset_builder(location, subset, revision=commit)
    except Exception as error:  # `datasets` passes on the errors of several libraries.
        cause = " ".join(str(error).partition("Example of usage")[0].split())
        cure = "; set `subset` to one of these" if "onfig" in cause and "vailable" in cause else ""
        raise InputError(f"`datasets` cannot open '{location}': {cause}{cure}") from None
    # With no connection, `datasets` offers whichever commit it last built, and no files.
    if not (config := builder.config).data_files:
        raise InputError(f"the files of '{location}' cannot be listed on the Hub; run once with a connection")
    fields = (field for field in dataclasses.fields(config) if field.name not in _NOT_OPTIONS)
    return Layout(
        builder.name,
        {str(split): list(map(str, files)) for split, files in config.data_files.items()},
        builder.info.features.to_dict() if builder.info.features else None,
        {field.name: value for field in fields if (value := getattr(config, field.name)) != field.default},
    )
