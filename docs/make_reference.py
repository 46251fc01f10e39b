"""Write docs/reference.md and the JSON Schema from the source and columns.yaml: `python docs/make_reference.py`."""

import ast
import inspect
import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import AfterValidator
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from lamina.analyses import Analysis, Kind, Metric, Section
from lamina.measures.options import Options
from lamina.study.analyses import study_schema
from lamina.study.schema.base import Settings

PAGE = Path(__file__).with_name("reference.md")
SCHEMA = PAGE.parents[1] / "workflow/schemas/config.schema.json"
COLUMNS = yaml.safe_load(PAGE.with_name("columns.yaml").read_text(encoding="utf-8"))
OPENING = """# Reference

This page lists [every key of a study](#the-top-level), [the columns of the tables](#the-table-runs), the
[options of the measures](#the-record-options), [the records of a plug-in](#the-record-analysis) and
[the architectures that work](#architectures).
[study.md](study.md) shows the keys in use. Where a key takes a list, one item may stand alone.
`docs/make_reference.py` generates this page.
"""
OUTCOMES = PAGE.parents[1] / "tests/architectures.json"
ARCHITECTURES = """## Architectures

Each of these is tested as a small model with random weights, against plain transformers or timm. Beside reading its
layers, the test tries training, skipping, stitching, exits and, for language models, generation. An architecture that
is not listed may work too, since [every load is checked](models.md#which-models-work).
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


def columns(name: str, about: str, columns: dict[str, str]) -> str:
    rows = [f"| `{names.replace(', ', '`, `')}` | {meaning} |" for names, meaning in columns.items()]
    heading = f"## The {'file' if '.' in name else 'table'} `{name}`"
    return "\n".join([heading, "", about, "", "| Columns | Meaning |", "|---|---|", *rows])


def record(kind: type) -> str:
    """The fields of a dataclass, with their docstrings, which Python does not keep."""
    lines = [f"## The record `{kind.__name__}`", "", kind.__doc__ or "", ""]
    lines += ["| Field | Default | Meaning |", "|---|---|---|"]
    for field, after in pairwise(next(ast.iter_child_nodes(ast.parse(inspect.getsource(kind)))).body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            default = f"`{ast.unparse(field.value)}`" if isinstance(field.value, ast.Constant) else ""
            meaning = " ".join(ast.literal_eval(after.value).split())
            lines.append(f"| `{ast.unparse(field.target)}` | {default} | {meaning} |")
    return "\n".join(lines)


def architectures() -> str:
    groups: dict[tuple[str, ...], list[str]] = {}
    for case, refused in json.loads(OUTCOMES.read_text()).items():
        library, name, task = case.split("/")
        verdict = "Refused" if "load" in refused else f"All but {', '.join(refused)}" if refused else "All"
        groups.setdefault((library, task, verdict), []).append(name)
    rows = [f"| {' | '.join(group)} | {', '.join(names)} |" for group, names in sorted(groups.items())]
    return "\n".join([ARCHITECTURES, "| Library | Task | What works | Architectures |", "|---|---|---|---|", *rows])


def render() -> str:
    tables = [columns(name, **table) for name, table in COLUMNS.items()]
    records = map(record, (Options, Analysis, Kind, Section, Metric))
    return OPENING + "\n" + "\n\n".join([*sections(study_schema(), "", {}), *tables, *records, architectures()]) + "\n"


class AsWritten(GenerateJsonSchema):
    """The forms that a study may take in its file, which are more than those of the checked settings."""

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        """Pydantic leaves a bound under its own name if a validator stands before it."""
        names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
        return {names.get(key, key): value for key, value in super().generate_inner(schema).items()}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        checked = super().function_before_schema(schema)
        name = schema["function"]["function"].__name__
        if name == "_as_list":
            return {"anyOf": [checked, checked["items"]]}
        if name == "_without_nulls":
            return checked | {"additionalProperties": {"anyOf": [checked["additionalProperties"], {"type": "null"}]}}
        if name == "_whole" or "properties" in checked:
            return checked
        # Any other conversion takes a short form, such as `32GB`, `top-3` or `true`, and checks it itself.
        return {"anyOf": [checked, {"type": ["string", "number", "boolean"]}]}

    def function_after_schema(self, schema: Any) -> dict[str, Any]:
        """A plug-in may add to the names, so they are suggestions."""
        names = getattr(schema["function"]["function"], "names", None)
        return super().function_after_schema(schema) | ({"examples": list(names)} if names else {})

    def float_schema(self, schema: Any) -> dict[str, Any]:
        """Snakemake and PyYAML read `1e-3` as text."""
        return {
            "anyOf": [super().float_schema(schema), {"type": "string", "pattern": r"^[-+]?[0-9.]+[eE][-+]?[0-9]+$"}]
        }

    def default_schema(self, schema: Any) -> dict[str, Any]:
        """With no defaults, since Snakemake's `validate` would write them into the config."""
        return self.generate_inner(schema["schema"])

    def model_schema(self, schema: Any) -> dict[str, Any]:
        settings, model = super().model_schema(schema), schema["cls"]
        # A plug-in may add keys to these sections.
        extensible = {key: study_schema().model_fields[key].annotation for key in ("analyses", "resources")}
        keys = settings.setdefault("properties", {})
        for name, field in model.model_fields.items():
            # An analysis is switched on or off by a single word, and a section may be empty.
            short = ["null", "boolean"] if model is extensible["analyses"] else ["null"]
            if len(short) > 1 or isinstance(field.default, Settings | dict | list):
                described = {"description": keys[name].pop("description")} if "description" in keys[name] else {}
                keys[name] = {"anyOf": [keys[name], {"type": short}]} | described
        if model is study_schema():
            settings["required"].remove("name")
            known = {key: {"propertyNames": {"enum": list(one.model_fields)}} for key, one in extensible.items()}
            settings |= {"if": {"required": ["plugins"]}, "else": {"properties": known}}
        return settings | {"additionalProperties": model in extensible.values()}


def render_schema() -> str:
    """With a line for each group of settings."""
    schema = {"$schema": AsWritten.schema_dialect} | study_schema().model_json_schema(schema_generator=AsWritten)
    definitions = ",\n".join(f'"{name}": {json.dumps(one)}' for name, one in schema.pop("$defs").items())
    return f'{json.dumps(schema)[:-1]}, "$defs": {{\n{definitions}\n}}}}\n'


if __name__ == "__main__":
    SCHEMA.write_text(render_schema(), encoding="utf-8")
    PAGE.write_text(render(), encoding="utf-8")
