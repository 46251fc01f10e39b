"""What MLflow holds of one run, and which of it is lamina's and which its user's."""

import base64
import zlib
from collections.abc import Collection, Iterable
from typing import Any

from lamina.store.records import digest_of
from lamina.study.schema.run import Run
from lamina.tracking.node import TEXT_LIMIT

KEY, LOGGED, IN_STUDY, PARENT = "lamina.key", "lamina.logged", "lamina.in_study", "mlflow.parentRunId"
NAME, NOTE = "mlflow.runName", "mlflow.note.content"
MARKS = {NAME: "lamina.name", NOTE: "lamina.description"}
"""For each text that users can edit, the tag with a digest of what lamina last put there."""
SYSTEM = "system/"


class Held:
    def __init__(self, run: Any) -> None:
        self.id: str = run.info.run_id
        self.status: str = run.info.status
        self.started: int = run.info.start_time
        self.ended: int = run.info.end_time or self.started
        self.params: dict[str, str] = dict(run.data.params)
        self.tags: dict[str, str] = dict(run.data.tags)
        self.unread: list[str] = list(run.data.metrics)
        """Metrics whose history has not been fetched."""
        self.points: dict[tuple[str, int], float] = {}
        self.sampled: dict[str, set[int]] = {}
        """The times of each system metric."""
        inputs = run.inputs.dataset_inputs if run.inputs else []
        self.data = {(tag.value, one.dataset.digest) for one in inputs for tag in one.tags}
        self.outputs = {output.model_id for output in run.outputs.model_outputs} if run.outputs else set()
        self.logged: set[str] | None = _unpacked(self.tags.get(LOGGED, ""))
        """What lamina put there, such as `metric:train/loss`. None stands for everything."""

    def owns(self, name: str) -> bool:
        """Whether lamina logged this. A folder counts if lamina logged any file in it."""
        if self.logged is None or name in self.logged:
            return True
        return name.startswith("file:") and any(own.startswith(f"{name}/") for own in self.logged)

    def infer_logged(self, steps: Iterable["Held"]) -> None:
        """For a run that an older lamina wrote without the tag `LOGGED`. Its steps then repeated its metrics."""
        repeated = {key for step in steps for key in step.unread}
        params = [key for key in self.params if key.partition(".")[0] in (*Run.model_fields, "report")]
        self.logged = {f"metric:{key}" for key in self.unread if key in repeated} | {f"param:{key}" for key in params}
        if "report" in params:
            self.logged |= {"file:figures", "file:tables", "file:report.html"}


def is_ours(tag: str) -> bool:
    return tag.startswith(("lamina.", "mlflow.source.")) or tag == PARENT


def mark_of(text: str) -> str:
    return digest_of(text)[:8]


def users_tags(tags: dict[str, str]) -> dict[str, str]:
    """The tags that users set. The name and the description are among them, if lamina did not write them."""
    return {
        key: text
        for key, text in tags.items()
        if not is_ours(key) and (key not in MARKS or mark_of(text) != tags.get(MARKS[key]))
    }


def packed(names: Collection[str] | None) -> str:
    """Empty for everything, and for more than a tag can take."""
    text = "" if names is None else base64.b64encode(zlib.compress("\n".join(sorted(names)).encode())).decode()
    return text if len(text) <= TEXT_LIMIT else ""


def _unpacked(text: str) -> set[str] | None:
    try:
        return set(zlib.decompress(base64.b64decode(text)).decode().splitlines())
    except (ValueError, zlib.error):
        return None
