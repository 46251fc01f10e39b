"""`models.NAME`."""

from typing import Annotated, Any

from pydantic import AfterValidator

from lamina.study.architectures import check_timm_name
from lamina.study.schema.base import Settings


class Model(Settings):
    """A network. Its class count and, from scratch, its image size and channels come from the data."""

    timm: Annotated[str, AfterValidator(check_timm_name)]
    """The name of a timm architecture."""
    pretrained: bool = True
    """Start from the published weights."""
    args: dict[str, Any] = {}
    """Passed to the constructor."""
