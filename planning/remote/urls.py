"""`s3://bucket/path` and `hf://owner/repo@revision/path`."""

import re
from typing import NamedTuple

from graphmill.planning.errors import UsageError

_SCHEME = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]+)://")
_ROOTS = {
    "s3": re.compile(r"[\w.-]+(?=/|$)", re.ASCII),
    "hf": re.compile(
        r"((datasets|spaces)/)?[\w.-]+/[\w.-]+(@(refs/(pr|convert)/)?[\w.%+-]+)?(?=/|$)", re.ASCII
    ),
}
_FORMS = {"s3": "s3://BUCKET/PATH", "hf": "hf://OWNER/REPO[@REVISION]/PATH"}
# A `?` without a value after it is a glob.
_QUERY = re.compile(r"\?.*=", re.DOTALL)


class Url(NamedTuple):
    scheme: str
    root: str
    """The bucket, or the repository with its revision."""
    path: str
    """As it is written, without a slash at either end."""

    def __str__(self) -> str:
        return f"{self.scheme}://{self.root}/{self.path}".removesuffix("/")

    def at(self, path: str) -> "Url":
        return self._replace(path=path)


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def parse_url(text: str) -> Url:
    """Raises UsageError. A URL that is refused may hold a secret, so no message repeats it."""
    start, _, rest = text.partition("://")
    scheme = start.lower()
    if scheme not in _ROOTS:
        if rest.startswith(("huggingface.co/", "hf.co/")):
            raise UsageError(f"write a Hugging Face address as {_FORMS['hf']}, without blob/main")
        raise UsageError(f"{scheme}:// URLs are not supported; use a path, s3:// or hf://")
    authority = rest.partition("/")[0]
    if "@" in authority or ":" in authority or _QUERY.search(rest):
        variables = "AWS_* variables or a profile" if scheme == "s3" else "HF_TOKEN"
        raise UsageError(
            f"an {scheme}:// URL cannot have a password, a port or a query, since URLs are logged; "
            f"write {_FORMS[scheme]} and use {variables}"
        )
    root = _ROOTS[scheme].match(rest)
    path = rest[root.end() :].strip("/") if root else ""
    if root is None or (path and not is_plain(path)):
        raise UsageError(f"an {scheme}:// URL has the form {_FORMS[scheme]}, without . or ..")
    return Url(scheme, root[0], path)


def split_url(listed: str) -> Url:
    """For a URL that has been checked or comes from a listing, whose path may hold anything."""
    scheme, _, rest = listed.partition("://")
    root = _ROOTS[scheme].match(rest)
    assert root is not None
    return Url(scheme, root[0], rest[root.end() + 1 :])


def is_plain(path: str) -> bool:
    """Whether a remote path means the same as a local one."""
    return not {"", ".", ".."} & set(path.split("/")) and not re.search(r"[\\\0]", path)
