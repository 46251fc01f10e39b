"""Which of two classes F1 is of."""

from lamina.errors import InputError, notify, suggest
from lamina.registry import traits_of


def positive_class(task: str, classes: list[str], chosen: str | None) -> int:
    """Its index, if there are two classes. `chosen` is the data set's `positive`."""
    if not traits_of(task).has_row_classes:
        return 1
    if chosen is None:
        # Any other order than that of their spelling or value is one that the source declares.
        by_spelling = classes == sorted(classes) or all(name.removeprefix("-").isdecimal() for name in classes)
        if len(classes) == 2 and classes != ["0", "1"] and by_spelling:
            cure = "set the data set's `positive` to confirm or change that"
            notify(f"F1 is of the class '{classes[1]}', and not of '{classes[0]}'; {cure}")
        return 1
    if len(classes) != 2:
        raise InputError(f"`positive` applies to two classes, and the data has {len(classes)}; remove it")
    if chosen not in classes:
        raise InputError(f"`positive` is '{chosen}', and the data has no such class; {suggest(chosen, classes)}")
    return classes.index(chosen)
