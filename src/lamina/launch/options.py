"""What lamina must know of Snakemake's command line, read by Snakemake's own parser."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from snakemake.cli import get_argument_parser
from snakemake.utils import update_config

from lamina.errors import InputError
from lamina.launch.config import changes_in, own_setting, read_sources
from lamina.study.document import Change

_RUN_NOTHING = (
    "dryrun lint print_compilation dag rulegraph filegraph d3dag summary detailed_summary unlock archive containerize "
    "list_rules list_target_rules list_changes list_input_changes list_params_changes list_untracked list_conda_envs "
    "cleanup_metadata cleanup_shadow delete_all_output delete_temp_output"
)


def parse(arguments: Sequence[str]) -> Namespace:
    options: Namespace = get_argument_parser().parse_args(list(arguments))
    return options


def is_preview(options: Namespace) -> bool:
    """Whether Snakemake will only describe the workflow or tidy up, and run no job."""
    only_reports = (options.report or options.reporter) and not options.report_after_run
    return bool(only_reports) or any(getattr(options, name) for name in _RUN_NOTHING.split())


def laid_over(options: Namespace) -> tuple[list[Change], str | None]:
    """What `--configfile` and `--config` change in the studies of `lamina run`, and the results that they name."""
    sources = read_sources([Path(file) for file in options.configfile or ()], options.config or ())
    config: dict[str, object] = {}
    for source in sources:
        update_config(config, source.theirs)
    if "study" in config:
        raise InputError("--config study=...: name the study before `--`, as in `lamina run STUDY`")
    return changes_in(config, sources), own_setting(config, sources, "results")
