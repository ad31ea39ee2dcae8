"""Run graphmill's precisions and their peers: `python -m benchmarks.precision DATA OUT`.

DATA holds float models in single files, each with `NAME.calibration/*.npz` and
`NAME.evaluation/*.npz`. An evaluation sample may hold its class as `label`. Writes
OUT/precision.md, where size and latency are shares of the float model's. Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.precision import peers
from benchmarks.precision.scoring import COLUMNS, Scorer
from benchmarks.tools import Cost, measure, run_graphmill
from graphmill.runtime.errors import RunError

_HEADER = ("Model", "Precision", "Tool", *COLUMNS, "Seconds", "Peak MB")
_QUIET = {"NNCF_CI": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}


def build(tool: str, precision: str, source: Path, target: Path) -> Cost:
    """No peer verifies its result, so graphmill does not either. Each run has an empty cache."""
    if tool == "graphmill":
        flags = ["--precision", precision, "--direct", "--no-verify"]
        return run_graphmill(source, target, target.parent / "home", flags)
    # Some peers write beside their source.
    linked = target.with_name(source.name)
    for suffix in (".onnx", ".calibration"):
        linked.with_suffix(suffix).symlink_to(source.with_suffix(suffix))
    return measure([peers.__file__, tool, str(linked), str(target)], **_QUIET)


def figures(tool: str, precision: str, source: Path, scorer: Scorer, out: Path) -> list[str]:
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        target = Path(scratch, f"{source.stem}.{precision}.onnx")
        cost = build(tool, precision, source, target)
        blanks = ["-"] * (len(COLUMNS) - 1)
        try:
            cells = scorer.score(target) if target.is_file() else ["no result", *blanks]
        except RunError:
            cells = ["does not run", *blanks]
    return [*cells, f"{cost.seconds:.1f}", f"{cost.peak_mb:.0f}"]


def line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("--precisions", nargs="+", choices=peers.PEERS, default=list(peers.PEERS))
    tools = ["graphmill", *(tool for group in peers.PEERS.values() for tool in group)]
    parser.add_argument("--tools", nargs="+", choices=tools, default=tools, metavar="TOOL")
    arguments = parser.parse_args()
    sources = sorted(arguments.data.absolute().glob("*.onnx"))
    sources = [path for path in sources if any(path.with_suffix(".evaluation").glob("*.npz"))]
    if not sources:
        parser.error(f"no model in {arguments.data} has NAME.evaluation/*.npz")
    out = arguments.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    table = line(_HEADER) + line(["---"] * len(_HEADER))
    print(table, end="")
    for source in sources:
        scorer = Scorer(source)
        for precision in arguments.precisions:
            for tool in filter(
                arguments.tools.__contains__, ["graphmill", *peers.PEERS[precision]]
            ):
                cells = figures(tool, precision, source, scorer, out)
                print(row := line([source.stem, precision, tool, *cells]), end="", flush=True)
                table += row
    (out / "precision.md").write_text(table, encoding="utf-8")


if __name__ == "__main__":
    main()
