"""The errors of planning and publishing."""

import re

# With one slash too, which is what Path makes of a URL.
_URL = re.compile(r"""(?<![\w.+-])([a-zA-Z][\w.+-]+:/+)([^\s"']+)""")
_SECRET = re.compile(r"^[^/]*:.*(?=@)|^[^/]*(?=@)|(?<=\?).*=.*")


def without_secrets(text: str) -> str:
    """Masks the user, the password and the query of each URL."""
    return _URL.sub(lambda url: url[1] + _SECRET.sub("***", url[2]), text)


class UsageError(Exception):
    """The arguments are wrong. The message is one line for the user; the exit status is 2."""

    def __init__(self, message: str) -> None:
        # It may quote whatever the user typed, with line breaks or a terminal's control codes.
        shown = (c if c.isprintable() else repr(c)[1:-1] for c in without_secrets(message))
        super().__init__("".join(shown))


class PublishError(Exception):
    """One model cannot be published. The message is one line, and is that model's `reason`."""
