"""Frames in which integer constants are written where they are used, as `[1,2]` or `#3`."""

import re

from graph_text import Frame

_LITERAL = re.compile(r"(?<=[(,] )\[[-\w,]+\]|(?<=\()\[[-\w,]+\]|#-?\d+")


class Inline(Frame):
    def text(self, nodes):
        declared = {}

        def name(match):
            literal = match[0]
            numbers = literal.strip("[]#").replace("END", str(2**63 - 1))
            shape = "" if literal[0] == "#" else f"[{numbers.count(',') + 1}]"
            return declared.setdefault(f"int64{shape} @ = {{{numbers}}}", f"k{len(declared)}")

        nodes = _LITERAL.sub(name, nodes)
        signature, _, constants = self.head.partition(" <")
        constants = [constants.removesuffix(">")] if constants else []
        constants += [text.replace("@", label) for text, label in declared.items()]
        return f"{signature} <{', '.join(constants)}> {{ {nodes} }}"
