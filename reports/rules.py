"""How often rules fired, and why they declined."""

from collections.abc import Sequence

from rich.text import Text

from graphmill.planning.results import ModelResult, RuleResult, ZooResult
from graphmill.reports.terminal import Terminal, cell


def print_rules(terminal: Terminal, result: ZooResult, names: Sequence[str]) -> None:
    """Without names, all the rules and passes that fired or declined."""
    for model in result.models:
        if model.passes:
            terminal.lines([cell(model.name, "bold"), *_lines(model, names), Text()])


def _lines(model: ModelResult, names: Sequence[str]) -> list[Text]:
    shown = names or sorted({*model.rules, *model.disabled_rules})
    rules = {name: model.rules.get(name, RuleResult()) for name in shown}
    counts = [count for r in rules.values() for count in (r.fired, *(d.nodes for d in r.declined))]
    width, digits = max(map(len, rules), default=0), len(str(max(counts, default=0)))
    lines = []
    for name, rule in rules.items():
        head = f"{name:{width}}   fired {rule.fired:{digits}}"
        remarks = [f"declined {d.nodes:{digits}}: {d.reason} ({d.example})" for d in rule.declined]
        if name in model.disabled_rules:
            remarks = ["switched off by the safety net"]
        elif not remarks and not rule.fired:
            remarks = ["nothing matched, or it is not enabled"]
        for number, remark in enumerate(remarks or [""]):
            lines.append(cell(f"{' ' * len(head) if number else head}   {remark}".rstrip()))
    return lines
