"""Refusing held-out rows that a run's weights have met, through `train.start_from` or `test_on`."""

from collections.abc import Callable, Iterator, Mapping

from lamina.study.configs import Config
from lamina.study.plan.portions import Portion

Portions = Callable[[Config], Mapping[str, Portion]]


def trainings(config: Config | None) -> Iterator[Config]:
    """The run, if it trains, and then each run that its weights come from."""
    while config and config.run.train:
        yield config
        config = config.source


def check_source(config: Config, portions: Portions) -> None:
    """A source's own test rows are not read, so they are checked only where it is also a run of the study."""
    for split in ("validation", "test")[: 1 if config.within else 2]:
        if (rows := portions(config).get(split)) and (use := _use_of(rows, config.source, portions, split)):
            problem = f"the source {use}, which may include this run's {split} rows"
            cure = "give both the same `files`, columns and `split`, or files that share no row"
            raise config.document.error(config.place("train", "start_from"), f"{problem}; {cure}")


def check_shifted(config: Config, rows: Portion, portions: Portions) -> None:
    if use := _use_of(rows, config, portions, "shifted"):
        problem = f"the run {use}, which may include those that '{config.run.test_on}' tests on"
        cure = "give both data sets the same `files`, columns and `split`, or files that share no row"
        raise config.document.error(config.place("test_on"), f"{problem}; {cure}")


def chose_weights(rows: Portion, config: Config | None, portions: Portions) -> Config | None:
    """The training, if any, whose `keep: best` may have looked at these rows."""
    choosers = (one for one in trainings(config) if one.run.train and one.run.train.keep == "best")
    return next((one for one in choosers if rows.may_overlap(portions(one).get("validation"))), None)


def _use_of(rows: Portion, config: Config | None, portions: Portions, split: str) -> str | None:
    for training in trainings(config):
        if rows.may_overlap(portions(training)["train"]):
            return f"learns from the training rows of '{training.dataset_name}'"
    # Choosing is what validation rows are for.
    if split != "validation" and (chooser := chose_weights(rows, config, portions)):
        return f"keeps the weights that do best on the validation rows of '{chooser.dataset_name}'"
    return None
