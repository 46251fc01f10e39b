"""The workflow and the studies that come with lamina: at the top of a checkout, or inside the wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = ROOT / "workflow" / "Snakefile"
PROFILES = ROOT / "profiles"
DEFAULT_STUDY = ROOT / "config" / "config.yaml"
TEMPLATE_STUDY = ROOT / "config" / "template.yaml"
_STUDIES = ROOT / "config" / "studies"
_CPU_SIZE = "aligned-vit published-similarity selection-scores selection-tuning stitching-resnet stitching-vit"


def shipped_sets() -> dict[str, list[Path]]:
    """Names that stand for all the studies of one size that test the papers' claims."""
    cpu_size = [_STUDIES / f"{name}.yaml" for name in _CPU_SIZE.split()]
    return {"cpu-size": cpu_size, "full-size": sorted(_STUDIES.glob("full/*.yaml"))}


def shipped_studies() -> dict[str, Path]:
    """Each goes by its path under config/studies, as in `aligned-vit` and `full/ablation`."""
    paths = sorted(_STUDIES.rglob("*.yaml"))
    return {"digits": DEFAULT_STUDY} | {path.relative_to(_STUDIES).with_suffix("").as_posix(): path for path in paths}
