"""A pass's options, read from its constructor: their validation and their help."""

from __future__ import annotations

import ast
import dataclasses
import inspect
import textwrap
import typing
from collections.abc import Mapping
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter, ValidationError

from graphmill.passes.framework.base import PassBase
from graphmill.passes.framework.errors import PassSpecError
from graphmill.passes.framework.matcher import FunctionRule
from graphmill.passes.framework.registry import suggestion


def parameters_of(cls: type[PassBase]) -> dict[str, inspect.Parameter]:
    """The options, with their annotations evaluated."""
    kind: Any = cls  # To mypy a class is not hashable.
    return cls.signature.options if issubclass(cls, FunctionRule) else _constructor_parameters(kind)


@cache
def _constructor_parameters(cls: Any) -> dict[str, inspect.Parameter]:
    hints = typing.get_type_hints(cls if dataclasses.is_dataclass(cls) else cls.__init__)
    return {
        name: parameter.replace(annotation=hints.get(name, Any))
        for name, parameter in list(inspect.signature(cls.__init__).parameters.items())[1:]
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def typed_options(cls: type[PassBase], given: Mapping[str, object]) -> dict[str, Any]:
    """Constructor arguments from options as JSON or the command line has them."""
    name, parameters = cls.type_info.name, parameters_of(cls)
    for key in given:
        if key not in parameters:
            known = f"it has {', '.join(parameters) or 'none'}"
            advice = suggestion(key, {option: option for option in parameters}) or known
            raise PassSpecError(f'{name} has no option "{key}"; {advice}')
    for key, parameter in parameters.items():
        if parameter.default is parameter.empty and key not in given:
            raise PassSpecError(f"{name} needs an option: {name}:{key}=VALUE")
    return {key: _typed(cls, key, value) for key, value in given.items()}


def _typed(cls: type[PassBase], key: str, value: object) -> object:
    annotation = parameters_of(cls)[key].annotation
    if typing.get_origin(annotation) is tuple and isinstance(value, str):
        value = [value]
    try:
        return _adapter(annotation).validate_python(value)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise PassSpecError(f"{cls.type_info.name}: {key}={value}: {problem}") from None


@cache
def _adapter(annotation: Any) -> TypeAdapter[object]:
    return TypeAdapter(annotation)


def help_of(cls: type[PassBase]) -> dict[str, str]:
    """The docstring below the class attribute that has an option's name, such as a field."""
    names = parameters_of(cls).keys()
    texts: dict[str, str] = {}
    for owner in reversed(cls.__mro__):
        if names & inspect.get_annotations(owner).keys():
            texts |= _attribute_docs(owner)
    return texts


def _attribute_docs(owner: type) -> dict[str, str]:
    texts = {}
    [definition] = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
    for statement, following in pairwise(getattr(definition, "body", [])):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(key)), ast.Expr(ast.Constant(str(text))):
                texts[key] = " ".join(text.split())
    return texts


def default_of(cls: type[PassBase], name: str) -> object:
    """`inspect.Parameter.empty` if the option must be given."""
    field = getattr(cls, "__dataclass_fields__", {}).get(name)
    if field is not None and field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return parameters_of(cls)[name].default
