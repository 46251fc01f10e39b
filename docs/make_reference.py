"""Write docs/reference.md from the schema: `python docs/make_reference.py`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import AfterValidator
from pydantic.fields import FieldInfo

from lamina.study.analyses import study_schema
from lamina.study.schema.base import Settings

PAGE = Path(__file__).with_name("reference.md")
OPENING = """# Study reference

Every key of a study file. [study.md](study.md) shows them in use. Where a key takes a list, one item may stand alone.
This page is generated from the schema by `docs/make_reference.py`.
"""


def parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for argument in get_args(annotation) if get_origin(annotation) is not Literal else ():
        yield from parts(argument)


def choices(field: FieldInfo) -> list[str]:
    found: list[str] = []
    for part in (*parts(field.annotation), *field.metadata):
        if get_origin(part) is Literal:
            found += [name for name in get_args(part) if isinstance(name, str)]
        elif isinstance(part, AfterValidator):
            found += getattr(part.func, "names", ())
    return found


def sections(schema: type[Settings], path: str, seen: dict[type[Settings], str]) -> Iterator[str]:
    seen[schema] = path
    lines = [f"## {f'`{path}`' if path else 'The top level'}", "", (schema.__doc__ or "").splitlines()[0], ""]
    lines += ["| Key | Default | Meaning |", "|---|---|---|"] if schema.model_fields else ["It has no keys."]
    later: list[str] = []
    for name, field in schema.model_fields.items():
        meaning = " ".join((field.description or "").split())
        if options := choices(field):
            meaning += f" Names: {', '.join(f'`{option}`' for option in options)}."
        for inner in (
            part for part in parts(field.annotation) if isinstance(part, type) and issubclass(part, Settings)
        ):
            if inner in seen:
                meaning += f" Keys as for `{seen[inner]}`."
            else:
                below = f"{path}.{name}".lstrip(".") + (".NAME" if get_origin(field.annotation) is dict else "")
                later += sections(inner, below, seen)
        unset = field.is_required() or isinstance(field.default, Settings) or field.default in (None, {}, [])
        default = "" if unset else "`" + json.dumps(field.default).replace('"', "") + "`"
        lines.append(f"| `{name}` | {default} | {meaning.replace('|', chr(92) + '|')} |")
    yield "\n".join(lines)
    yield from later


def render() -> str:
    return OPENING + "\n" + "\n\n".join(sections(study_schema(), "", {})) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
