"""`graphmill optimize`."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import Annotated

from cyclopts import Parameter

from graphmill.api.zoo import rehearse, run_zoo
from graphmill.cli.flags import OUTPUT, AsJson, option_flags, options_from
from graphmill.planning.errors import UsageError
from graphmill.planning.options import Options
from graphmill.planning.plan import Plan
from graphmill.planning.results import Listener, ZooResult
from graphmill.reports.dry_run import plan_json, print_plan
from graphmill.reports.rules import print_rules
from graphmill.reports.summary import print_summary
from graphmill.reports.terminal import Terminal

Verbose = Annotated[
    bool, Parameter(group=OUTPUT, show_default=False, help="Let Prefect's logging through.")
]

DryRun = Annotated[
    bool,
    Parameter(group=OUTPUT, show_default=False, help="Only list what would be built, and why."),
]

Explain = Annotated[
    tuple[str, ...] | None,
    Parameter(
        group=OUTPUT,
        metavar="[RULES]",
        consume_multiple=True,
        help="Show how often each rule fired and why it declined, or only these rules.",
    ),
]


@option_flags(Options.model_fields)
def optimize(
    source: Annotated[
        str, Parameter(help="A model, a folder of models, a manifest, or an s3:// or hf:// URL.")
    ],
    destination: Annotated[str, Parameter(help="The file, folder or s3:// URL to write.")],
    /,
    *,
    dry_run: DryRun = False,
    explain: Explain = None,
    as_json: AsJson = False,
    verbose: Verbose = False,
    **flags: object,
) -> int:
    """Optimize, verify and publish the models that have changed since the last run.

    Sources are ONNX, TFLite, Circle or .gmill files, and outputs are ONNX. For example:

    - `graphmill optimize model.onnx small.onnx --input-shape image:1,3,224,224`
    - `graphmill optimize models/ out/ --precision int8-dynamic`
    - `graphmill optimize hf://OWNER/REPO/onnx/model.onnx out/`
    """

    def follow(plan: Plan) -> AbstractContextManager[Listener]:
        from graphmill.reports.progress import show_progress

        terminal = Terminal(stderr=True)
        terminal.is_interactive &= not verbose  # Log lines would tear a live display.
        return show_progress(terminal, plan)

    options = options_from(flags, source)
    if dry_run:
        return print_dry_run(source, destination, options, as_json=as_json)
    with redirect_stdout(sys.stderr):  # A plug-in may print.
        rules = None if explain is None else rule_names(explain)
        result = run_zoo(source, destination, options, follow, verbose=verbose)
    print_result(result, rules, as_json=as_json)
    return 1 if result.unexpected else 0


def print_dry_run(source: str, destination: str, options: Options, *, as_json: bool) -> int:
    plan = rehearse(source, destination, options)
    if as_json:
        Terminal().json(plan_json(plan))
    else:
        print_plan(Terminal(), plan)
    return 0


def print_result(result: ZooResult, rules: list[str] | None, *, as_json: bool) -> None:
    """`rules` are those to explain, and an empty list means all."""
    if as_json:
        Terminal().json(result.model_dump(mode="json"))
    else:
        if rules is not None:
            print_rules(Terminal(), result, rules)
        print_summary(Terminal(), result)


def rule_names(items: Sequence[str]) -> list[str]:
    if not items:
        return []
    from graphmill.passes import PassSpecError, find_pass

    names = [name.strip() for item in items for name in item.split(",") if name.strip()]
    try:
        return [find_pass(name).type_info.name for name in names]
    except PassSpecError as error:
        raise UsageError(str(error)) from None
