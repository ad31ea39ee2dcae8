"""Run graphmill and its peers on a folder of models: `python -m benchmarks ZOO OUT`.

Writes OUT/results.md and OUT/nodes.svg. Each tool's models are judged by `graphmill.verify` and
then deleted. Needs Linux or macOS.
"""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import graphmill
from benchmarks.latency import time_ratios
from benchmarks.report import Results, markdown, plot
from benchmarks.tools import MODES, PEERS, RERUN, empty_cache, run_graphmill, run_peer
from graphmill.formats.onnx import read_model
from graphmill.ir.census import count_operators


def count_nodes(path: Path) -> int:
    return count_operators(read_model(path, infer=False)).total()


def judge(source: Path, result: Path) -> int | None:
    """The result's nodes, if it is there and right."""
    return count_nodes(result) if result.is_file() and graphmill.verify(source, result) else None


def measure_peer(peer: str, sources: list[Path], scratch: Path, results: Results) -> None:
    out = Path(tempfile.mkdtemp(dir=scratch))
    for source in sources:
        results.costs[peer] += run_peer(peer, source, out / source.name)
    results.nodes[peer] = {source.stem: judge(source, out / source.name) for source in sources}
    shutil.rmtree(out)


def measure_graphmill(
    mode: str, sources: list[Path], scratch: Path, results: Results, rounds: int
) -> None:
    zoo, out, home, flags = sources[0].parent, scratch / "out", scratch / "home", MODES[mode]
    if "--direct" not in flags:
        # Only the very first run on a machine creates Prefect's database.
        smallest = min(sources, key=lambda path: path.stat().st_size)
        run_graphmill(smallest, scratch / "first.onnx", home, ["--no-verify"])
    empty_cache(home)
    results.costs[mode] = run_graphmill(zoo, out, home, flags)
    if "--direct" not in flags:
        results.costs[RERUN] = run_graphmill(zoo, out, home, flags)
    if mode != "graphmill bare":  # It writes the same bytes as the default run.
        for source in sources:
            result = out / source.name
            nodes = results.nodes[mode][source.stem] = judge(source, result)
            samples = sorted(source.with_suffix(".inputs").glob("*.npz"))
            if rounds and samples and nodes is not None:
                results.timings[mode][source.stem] = time_ratios(source, result, samples[0], rounds)
    shutil.rmtree(out, ignore_errors=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("zoo", type=Path, metavar="ZOO")
    parser.add_argument("out", type=Path, metavar="OUT")
    tools = [*PEERS, *MODES]
    parser.add_argument("--tools", nargs="+", choices=tools, default=tools, metavar="TOOL")
    parser.add_argument(
        "--latency", type=int, default=0, metavar="ROUNDS", help="also time graphmill's results"
    )
    arguments = parser.parse_args()
    sources = sorted(arguments.zoo.absolute().glob("*.onnx"))
    if not sources:
        parser.error(f"no models in {arguments.zoo}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    results = Results({source.stem: count_nodes(source) for source in sources})
    with tempfile.TemporaryDirectory(dir=arguments.out.absolute()) as scratch:
        for tool in arguments.tools:
            if tool in PEERS:
                measure_peer(tool, sources, Path(scratch), results)
            else:
                measure_graphmill(tool, sources, Path(scratch), results, arguments.latency)
            print(f"{tool}: {results.costs[tool].seconds:.1f} s", file=sys.stderr)
    tables = markdown(results)
    (arguments.out / "results.md").write_text(tables, encoding="utf-8")
    print(tables)
    plot(results, arguments.out / "nodes.svg")


if __name__ == "__main__":
    main()
