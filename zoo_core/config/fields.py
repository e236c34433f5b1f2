"""Options are frozen dataclasses with documented fields. This module declares, checks and describes them."""

import ast
import dataclasses
import inspect
import textwrap
import tomllib
import types
import typing
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, TypeVar, dataclass_transform

from annotated_types import Ge, Gt, Le, Lt

from zoo_core.base.errors import UserError, suggest

Count = Annotated[int, Ge(1)]
CountOrZero = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0)]
NotNegative = Annotated[float, Ge(0)]
Share = Annotated[float, Ge(0), Le(1)]
BelowOne = Annotated[float, Ge(0), Lt(1)]


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Options:
    """A subclass is a frozen, keyword-only dataclass. A string under a field documents it.

    Bound a field with `annotated_types`. Check fields against each other in `__post_init__`, by raising ValueError.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)


OptionsT = TypeVar("OptionsT", bound=Options)


def fields_of(kind: type[Options]) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(kind)}  # type: ignore[arg-type]


def values_of(options: Options) -> dict[str, Any]:
    return {name: getattr(options, name) for name in fields_of(type(options))}


def check(kind: type[OptionsT], values: Mapping[str, Any], section: str) -> OptionsT:
    """Make options from what a user typed, or raise an error that names the key under `section`."""
    fields = fields_of(kind)
    hints, checked = typing.get_type_hints(kind, include_extras=True), {}
    for name, value in values.items():
        if name not in fields:
            listed = f"The options are: {', '.join(fields)}." if fields else "This part has no options."
            near = suggest(name, fields).replace("'", f"'{section}.", 1)
            raise UserError(f"There is no option '{section}.{name}'.{near} {listed}")
        checked[name] = _check_value(hints[name], value, f"{section}.{name}")
    for name, field in fields.items():
        if name not in checked and field.default is field.default_factory is dataclasses.MISSING:
            raise UserError(f"The option {section}.{name} has no default. Give it with --set {section}.{name}=VALUE.")
    try:
        return kind(**checked)
    except ValueError as error:
        raise UserError(f"The {section} options do not fit together: {error}") from error


def _check_value(hint: Any, value: Any, key: str) -> Any:
    import pydantic

    adapter = pydantic.TypeAdapter(hint, config={"allow_inf_nan": False})
    as_lists = _as_lists(value) if isinstance(value, str) and _takes_list(hint) else []
    for reading in (value, *as_lists):
        try:
            checked = adapter.validate_python(reading)
            break
        except pydantic.ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input", "it", 1)
    else:
        raise UserError(f"The option {key} cannot be {value!r}: {reason}.")
    if isinstance(value, bool) and not isinstance(checked, bool):
        raise UserError(f"The option {key} cannot be {value!r}: it should be a number.")
    return checked


def _takes_list(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    if kind in (Annotated, typing.Union, types.UnionType):
        return any(map(_takes_list, typing.get_args(hint)))
    return isinstance(kind, type) and issubclass(kind, Sequence) and not issubclass(kind, str | bytes)


def _as_lists(text: str) -> list[list[Any]]:
    """`[1, 2]` as TOML reads it, or plain `1,2`. Numbers may be meant as names, so they are given as text too."""
    plain = [item.strip() for item in text.strip("[]").split(",") if item]
    try:
        parsed = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return [plain]
    if not isinstance(parsed, list):
        return [plain]
    return [parsed, plain] if all(isinstance(item, int | float) for item in parsed) else [parsed]


def field_docs(kind: type[Options]) -> dict[str, str]:
    """The string under each field, read from the source of the class and of its bases."""
    docs = {}
    for base in reversed(getattr(kind, "_declared_in", kind).__mro__[:-1]):
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(base))).body[0]
        except (OSError, TypeError):  # defined in a shell or a notebook
            continue
        for field, below in pairwise(getattr(definition, "body", [])):
            match field, below:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(doc))):
                    docs[name] = " ".join(doc.split())
    return docs
