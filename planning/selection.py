"""Which of a zoo's models a run takes."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from graphmill.planning.entries import Entry
from graphmill.planning.errors import UsageError
from graphmill.planning.names import composed
from graphmill.planning.options import Options


def select(entries: list[Entry], options: Options) -> list[Entry]:
    """Raises UsageError for an `only` that matches nothing, and if nothing is left."""
    if not options.only and not options.exclude:
        return entries
    selected, used = [], set()
    for entry in entries:
        forms = name_forms(entry.name) | name_forms(entry.base)
        wanted = {glob for glob in options.only if matches(forms, glob)}
        used |= wanted
        if (wanted or not options.only) and not any(matches(forms, g) for g in options.exclude):
            selected.append(entry)
    for glob in options.only:
        if glob not in used:
            raise UsageError(f'--only "{glob}" matches no model{_hint(glob, entries)}')
    if not selected:
        raise UsageError("--only and --exclude leave none of the models")
    return selected


def is_selected(name: str, options: Options) -> bool:
    """For a file that is no entry, such as an output whose source is gone."""
    forms = name_forms(name)
    is_wanted = not options.only or any(matches(forms, glob) for glob in options.only)
    return is_wanted and not any(matches(forms, glob) for glob in options.exclude)


def name_forms(name: str) -> set[str]:
    """A glob names a model, with or without its suffix, or a folder above it."""
    path = PurePosixPath(name := composed(name))
    return {name, str(path.with_suffix("")), *map(str, path.parents[:-1])}


def matches(forms: Iterable[str], glob: str) -> bool:
    """`*` crosses `/`, and `**/` stands for any number of folders, which may be none."""
    typed = {str(PurePosixPath(composed(each))) for each in (glob, glob.replace("\\", "/"))}
    patterns = typed | {each.replace("**/", "") for each in typed}
    return any(form == each or fnmatchcase(form, each) for form in forms for each in patterns)


def _hint(glob: str, entries: list[Entry]) -> str:
    from difflib import get_close_matches

    forms = {form for entry in entries for form in name_forms(entry.name)}
    nearest = get_close_matches(glob, forms, n=1)
    return f'; did you mean "{nearest[0]}"?' if nearest else ""
