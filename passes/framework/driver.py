"""The worklist that applies rules to a model until none fires."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from graphmill.ir import Graph, ModelError, Node
from graphmill.ir.builder import NotExpressible
from graphmill.ir.inference import refresh_node, refresh_shapes
from graphmill.passes.framework.change import Change
from graphmill.passes.framework.context import PassContext
from graphmill.passes.framework.effort import Effort
from graphmill.passes.framework.errors import RuleError
from graphmill.passes.framework.match import Decline, Match
from graphmill.passes.framework.matcher import MatcherPass
from graphmill.passes.patterns.language import Binding, Inputs, Pattern, outline

_FIRINGS_PER_NODE = 20
_SPARE_FIRINGS = 1000


class Driver:
    def __init__(self, rules: Sequence[MatcherPass], context: PassContext, backward: bool) -> None:
        self._context, self._backward = context, backward
        self._rules: dict[str, list[MatcherPass]] = defaultdict(list)
        for rule in rules:
            context.recorder.begin(rule.name)
            for op in rule.pattern.roots() or ():
                self._rules[op].append(rule)
        self._patterns = {op: tuple(r.pattern for r in own) for op, own in self._rules.items()}
        self._fired: list[str] = []
        self._limit = 0
        self._efforts: dict[str, Effort] = defaultdict(Effort)
        self._unsorted: dict[Graph, None] = {}
        self._declines: list[tuple[str, str, Node]] = []

    def run(self, model: Graph, *, once: bool = False) -> bool:
        count = sum(1 for _ in model.walk())
        self._limit = _FIRINGS_PER_NODE * count + _SPARE_FIRINGS
        self._efforts = defaultdict(lambda: Effort(count))
        before = -1
        while before < len(self._fired):
            before = len(self._fired)
            self._declines = []  # Only the last sweep's are true of the result.
            refresh_shapes(model)
            # A rule that overflows or divides by zero is declined for its constant.
            with np.errstate(all="ignore"):
                self._sweep(model)
            while self._unsorted:
                self._unsorted.popitem()[0].sort()
            if once:
                break
        for decline in self._declines:
            self._context.recorder.decline(*decline)
        return bool(self._fired)

    def rewrite(self, node: Node) -> list[Node] | None:
        """Give one node its turn. Returns the new nodes, or None if no rule fires."""
        self._limit = len(self._fired) + 1
        refresh_node(node)
        with np.errstate(all="ignore"):
            change = self._find_change(node)
        return None if change is None else change.apply()[0]

    def _sweep(self, graph: Graph) -> None:
        nodes = graph.nodes()
        queue = deque(reversed(nodes) if self._backward else nodes)
        queued, entered = set(nodes), set()
        while queue:
            node = queue.popleft()
            queued.discard(node)
            if node.is_live and node.bodies and node not in entered:
                entered.add(node)
                refresh_node(node)
                for body in node.bodies:
                    self._sweep(body)
            if not node.is_live:
                continue
            refresh_node(node)
            if (change := self._find_change(node)) is None:
                continue
            new, neighbours = change.apply()
            queue.extendleft(reversed(new))
            queued.update(new)
            for other in neighbours:
                if other.is_live and other.graph is graph and other not in queued:
                    queued.add(other)
                    queue.append(other)

    def _find_change(self, node: Node) -> Change | None:
        """The change of the first rule that fires."""
        recorder = self._context.recorder
        if not node.outputs or node.op not in self._rules or recorder.is_spent:
            return None
        for index in _candidates(self._patterns[node.op], node.op, outline(node)):
            rule = self._rules[node.op][index]
            try:
                change = self._try(rule, node)
            except (ModelError, OSError, MemoryError):
                raise  # A refusal, or the machine's fault.
            except Exception as error:
                problem = f'node "{node.label}" raises {type(error).__name__} ({str(error)[:200]})'
                raise RuleError(problem, recorder.pass_name, [rule.name]) from error
            if change:
                self._count(rule, node)
                return change
        return None

    def _try(self, rule: MatcherPass, node: Node) -> Change | None:
        # Of several bindings, the one that came furthest gives the most telling reason.
        misfit = fault = verdict = ""
        for binding in rule.pattern.match(node.outputs[0], None, Binding()):
            if rule.transformation_callback(node):
                return None
            if reason := rule.misfit(binding):
                misfit = misfit or reason
            elif binding.fault:
                fault = fault or binding.fault
            elif isinstance(outcome := self._stage(rule, node, binding), Change):
                return outcome
            else:
                verdict = verdict or outcome
        if reason := verdict or fault or misfit:
            self._declines.append((rule.name, reason, node))
        return None

    def _stage(self, rule: MatcherPass, node: Node, binding: Binding) -> Change | str:
        match = Match(node, binding, self._context, self._efforts[rule.name])
        header = node.graph.header
        symbols = header.symbols
        try:
            for inner in match.nodes[1:]:
                match.survey(len(inner.inputs) + len(inner.outputs))
            with match.activate():
                outcome = rule.rewrite(match)
            if not isinstance(outcome, Decline):
                change = Change(rule, match, outcome)
                if match.replacements:
                    self._unsorted[node.graph] = None
                return change
        except (Decline, NotExpressible) as decline:
            outcome = Decline(str(decline))
        header.symbols = symbols  # Staged nodes may have drawn some; a decline leaves no trace.
        return str(outcome)

    def _count(self, rule: MatcherPass, node: Node) -> None:
        recorder = self._context.recorder
        recorder.fire(rule.name)
        recorder.change(rule.name)
        self._fired.append(rule.name)
        if len(self._fired) > self._limit:
            recent = sorted(set(self._fired[-_SPARE_FIRINGS // 2 :]))
            problem = f'node "{node.label}": rules undo each other for ever'
            raise RuleError(problem, recorder.pass_name, recent)


@lru_cache(maxsize=1 << 14)
def _candidates(patterns: tuple[Pattern, ...], op: str, inputs: Inputs) -> list[int]:
    """The operators before a node exclude most patterns, once for all such nodes."""
    return [index for index, pattern in enumerate(patterns) if pattern.admits(op, inputs)]
