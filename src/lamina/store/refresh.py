"""A request to redo a step. It is kept in the step's folder, so it holds until it is met, whoever launches next."""

from lamina.store.layout import StepFolder
from lamina.store.records import write_atomically

_NAME = ".refresh"


def request_refresh(folder: StepFolder, launch: str) -> None:
    write_atomically(folder.path / _NAME, launch.encode())


def last_request(folder: StepFolder) -> str | None:
    """The launch that last asked. A manifest records the request that it answers."""
    try:
        return (folder.path / _NAME).read_text()
    except FileNotFoundError:
        return None
