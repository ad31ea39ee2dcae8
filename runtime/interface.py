"""Whether a result can stand in for its source: the same inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphmill.ir import Declared, DType, Graph, Port
from graphmill.runtime.data import Outputs, Sample


class Relation:
    """How a result stands for its source. A pass that changes the interface overrides this."""

    def interface_fault(self, source: Graph, result: Graph) -> str | None:
        """The first way in which the result's inputs and outputs are not what they should be."""
        return next(_interface_faults(source, result), None)

    def feed(self, sample: Sample) -> Sample:
        """The result's inputs for a sample of the source."""
        return sample

    def expected(self, outputs: Outputs) -> Outputs:
        """What the result should give, where the source gave this."""
        return outputs


def untrue_shape(source: Graph, result: Graph, outputs: Outputs) -> str | None:
    """An output may declare a more exact shape than it did in the source, but not a false one."""
    before = {port.value.name: _dims(port) for port in source.output_ports}
    for port in result.output_ports:
        name, dims = port.value.name, _dims(port)
        data = outputs[name]
        if not isinstance(data, np.ndarray) or _allows(dims, data.shape):
            continue
        if _allows(before.get(name), data.shape):  # Or else the source's was stale already.
            shape = ",".join(map(str, data.shape))
            return f'"{name}" is declared as {port.declared}, but has the shape [{shape}]'
    return None


def _interface_faults(source: Graph, result: Graph) -> Iterator[str]:
    yield from _port_faults("input", source.input_ports, result.input_ports)
    yield from _port_faults("output", source.output_ports, result.output_ports)
    for old, new in zip(source.input_ports, result.input_ports, strict=True):
        if _dims(old) != _dims(new):
            yield f'input "{old.value.name}" is {new.declared}, not {old.declared}'
        if old.value.default is not None and new.value.default is None:
            yield f'input "{old.value.name}" has lost its default'


def _port_faults(side: str, before: Sequence[Port], after: Sequence[Port]) -> Iterator[str]:
    old_names, new_names = ([port.value.name for port in ports] for ports in (before, after))
    if old_names != new_names:
        yield from (f'{side} "{name}" is gone' for name in old_names if name not in new_names)
        yield from (f'{side} "{name}" is new' for name in new_names if name not in old_names)
        yield f"the {side}s are in another order"
    for old, new in zip(before, after, strict=True):
        if _kind(old).dtype is not DType.UNDEFINED and _kind(old) != _kind(new):
            yield f'{side} "{old.value.name}" is {_kind(new)}, not {_kind(old)}'


def _kind(port: Port) -> Declared:
    return replace(port.declared or Declared(), dims=None, denotations=())


def _dims(port: Port) -> tuple[int | str | None, ...] | None:
    return port.declared.dims if port.declared else None


def _allows(dims: Sequence[int | str | None] | None, shape: tuple[int, ...]) -> bool:
    return dims is None or (
        len(dims) == len(shape)
        and not any(isinstance(d, int) and 0 <= d != n for d, n in zip(dims, shape, strict=True))
    )
