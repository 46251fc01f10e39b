"""The workflow and the studies that come with lamina: at the top of a checkout, or inside the wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = ROOT / "Snakefile"
PROFILES = ROOT / "profiles"
DEFAULT_STUDY = ROOT / "config" / "config.yaml"
TEMPLATE_STUDY = ROOT / "config" / "template.yaml"


def shipped_studies() -> dict[str, Path]:
    return {"digits": DEFAULT_STUDY} | {path.stem: path for path in sorted((ROOT / "config/studies").glob("*.yaml"))}
