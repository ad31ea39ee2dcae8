"""`python -m docgen`, which `make reference` runs."""

import argparse
from pathlib import Path

from docgen.examples import write_zoo
from docgen.pages import pages


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m docgen", description="The pass reference.")
    parser.add_argument("folder", type=Path, help="where the files go")
    parser.add_argument(
        "--zoo", action="store_true", help="write the examples as models, with a manifest, instead"
    )
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.zoo:
        write_zoo(arguments.folder)
        return
    for name, text in pages().items():
        (arguments.folder / name).write_text(text, encoding="utf-8", newline="\n")


main()
