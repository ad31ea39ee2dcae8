"""Optimize graphs of two sizes: `python -m benchmarks.growth [FAMILY ...]`.

Prints a Markdown table of CPU seconds. Each graph has a process of its own, which has optimized a
small one first, so that no fixed cost flatters the ratio. The status is 1 if a ratio is too high.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from pathlib import Path

import onnx

import graphmill
from benchmarks.growth.families import FAMILIES
from graphmill.formats.onnx import read_model, write_model
from graphmill.ir.store import Store
from graphmill.passes.interface.shapes import SetInputShapes
from graphmill.pipeline.pool import run_isolated
from graphmill.reports.description import describe
from graphmill.runtime.samples import synthesize

DEFAULT = ("deep", "transformer", "wide-sum", "subgraphs")
_WARM_UP_NODES = 100
_MOST_SLOWDOWN = 1.3
"""Of the time for each node."""


def work(model: onnx.ModelProto, options: dict[str, object]) -> int:
    """Optimize, and take the result through all else that reads a whole graph."""
    optimized, result = graphmill.optimize_model(model, **options)
    with tempfile.TemporaryDirectory() as folder:
        path, store = Path(folder, "model.onnx"), Store(Path(folder))
        onnx.save(optimized, path)
        graph = store.get_graph(store.put_graph(read_model(path, infer=False)))
        write_model(graph, Path(folder, "copy.onnx"))
        synthesize(graph)
        describe(path, graph, SetInputShapes())
    return result.nodes_after or 0


def measure(name: str, nodes: int, options: dict[str, object]) -> tuple[float, int]:
    work(FAMILIES[name](_WARM_UP_NODES), options)
    model = FAMILIES[name](nodes)
    start = time.process_time()
    left = work(model, options)
    return time.process_time() - start, left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"all, or some of: {', '.join(FAMILIES)}")
    parser.add_argument("--nodes", type=int, nargs=2, default=(10_000, 100_000))
    parser.add_argument("--passes", help="as for graphmill optimize")
    parser.add_argument("--verify", action="store_true", help="count onnxruntime's time too")
    args = parser.parse_args()
    names = list(FAMILIES) if args.families == ["all"] else args.families or DEFAULT
    if unknown := set(names) - FAMILIES.keys():
        parser.error(f"there is no family {min(unknown)}")
    small, large = args.nodes
    options = {"verify": args.verify, "passes": args.passes}
    print(f"| Family | Seconds for {small:,} nodes | For {large:,} | Ratio | Nodes left |")
    print("|---|---|---|---|---|")
    worst = 0.0
    for name in names:
        (short, _), (long, left) = (
            run_isolated("benchmarks.growth.__main__:measure", name, nodes, options, timeout=3600)
            for nodes in args.nodes
        )
        print(f"| {name} | {short:.1f} | {long:.1f} | {long / short:.1f} | {left:,} |", flush=True)
        worst = max(worst, long / short)
    return int(worst > _MOST_SLOWDOWN * large / small)


if __name__ == "__main__":
    sys.exit(main())
