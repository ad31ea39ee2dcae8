"""What to say of a command line that cannot be parsed."""

from collections.abc import Sequence
from difflib import get_close_matches

from cyclopts import (
    CycloptsError,
    MissingArgumentError,
    UnknownCommandError,
    UnknownOptionError,
    UnusedCliTokensError,
)

from graphmill.planning.sources import MODEL_SUFFIXES

_NEAR = 0.75
"""At the 0.6 of cyclopts, `--quantize` is taken for `--max-size`."""


def explain_mistake(error: CycloptsError, arguments: Sequence[str]) -> str:
    see_help = f"see: {' '.join(['graphmill', *(error.command_chain or ()), '--help'])}"
    match error:
        case UnusedCliTokensError():
            extra = (error.unused_tokens or [""])[0]
            advice = "quote patterns and names with spaces, and repeat a flag for each value"
            return f'unexpected argument "{extra}"; {advice}'
        case UnknownCommandError() if arguments[0].lower().endswith(MODEL_SUFFIXES):
            return "a command comes first: graphmill optimize SOURCE DESTINATION"
        case UnknownOptionError():
            flag = (error.token.keyword or error.token.value).partition("=")[0]
            known = [name for each in error.argument_collection for name in each.names]
            near = get_close_matches(flag, known, n=1, cutoff=_NEAR)
            return f"unknown option {flag}; " + (f"did you mean {near[0]}?" if near else see_help)
        case MissingArgumentError() if error.argument and not error.argument.name.startswith("-"):
            return f"{error.argument.name} is missing; {see_help}"
    text = " ".join(str(error).split())
    # After a list of all choices, a guess only misleads: "int8" for "int4".
    return text.partition(" Did you mean")[0] if "Choose from" in text else text
