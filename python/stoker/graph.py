"""A model's graph, to read and to edit. An invalid edit raises an error and changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._arrays import to_own_tensor
from ._spellings import dtype_name
from .custom_op import plain_shape
from .errors import UsageError


@dataclass(frozen=True, repr=False)
class Value:
    graph: "Graph"
    id: int

    @property
    def dtype(self) -> str:
        return self.graph._native.value(self.id)[0]

    @property
    def shape(self) -> tuple[int | _native.Dim, ...]:
        return plain_shape(self.graph._native.value(self.id)[1])

    @property
    def producer(self) -> "Op | None":
        """None for an input or a variable."""
        op = self.graph._native.value(self.id)[2]
        return None if op is None else Op(self.graph, op)

    @property
    def consumers(self) -> list["Op"]:
        return [Op(self.graph, op) for op in self.graph._native.value(self.id)[3]]

    @property
    def constant(self) -> np.ndarray | None:
        """A copy of its elements, if it is a constant."""
        elements = self.graph._native.value(self.id)[4]
        return None if elements is None else elements.copy()

    def __repr__(self) -> str:
        return f"<Value {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True, repr=False)
class Op:
    graph: "Graph"
    id: int

    @property
    def kind(self) -> str:
        return self.graph._native.op(self.id)[0]

    @property
    def node(self) -> str:
        """The name of the model's node that it came from."""
        return self.graph._native.op(self.id)[1]

    @property
    def inputs(self) -> list[Value]:
        return [Value(self.graph, value) for value in self.graph._native.op(self.id)[2]]

    @property
    def results(self) -> list[Value]:
        return [Value(self.graph, value) for value in self.graph._native.op(self.id)[3]]

    @property
    def result(self) -> Value:
        return self.results[0]

    def __repr__(self) -> str:
        kind, node, _, _, attributes = self.graph._native.op(self.id)
        return f"<Op {' '.join(filter(None, [kind, attributes, node]))}>"


class Graph:
    """Ops in the order in which they run. `stoker.read_graph` gives a model's, and `stoker.load` runs one."""

    def __init__(self) -> None:
        self._native = _native.Graph()

    @property
    def inputs(self) -> dict[str, Value]:
        return {name: Value(self, value) for name, value in self._native.inputs()}

    @property
    def outputs(self) -> dict[str, Value]:
        return {name: Value(self, value) for name, value in self._native.outputs()}

    @property
    def ops(self) -> list[Op]:
        return [Op(self, op) for op in self._native.ops()]

    def add_input(self, name: str, dtype: object, shape: Sequence[int | str]) -> Value:
        """A string names a size that may change between calls."""
        if not all(size.isidentifier() if isinstance(size, str) else size >= 0 for size in shape):
            raise UsageError(f"each size of the input {name} must be a count or a name, but they are {shape}")
        sizes = [_native.Dim.named(size) if isinstance(size, str) else size for size in shape]
        return Value(self, self._native.add_input(name, dtype_name(dtype), sizes))

    def add(self, kind: str, *operands: Any, before: Op | None = None, **attributes: Any) -> Value:
        """Adds an op, at the end or before another. An operand that is no Value becomes a constant.

        Elementwise ops broadcast as in NumPy. docs/python.md lists the kinds with their attributes.
        """
        place = None if before is None else self._id_of(before)
        # Numbers follow the operand beside them. That of `select` is not its condition.
        dtype = next((x.dtype for x in reversed(operands) if isinstance(x, Value)), None)
        values = [
            x if isinstance(x, Value) else self._constant(x, place, None if kind == "gather" else dtype)
            for x in operands
        ]
        if "dtype" in attributes:
            attributes["dtype"] = dtype_name(attributes["dtype"])
        return Value(self, self._native.add_op(place, kind, [self._id_of(x) for x in values], attributes))

    def constant(self, elements: object, *, before: Op | None = None) -> Value:
        return self._constant(elements, None if before is None else self._id_of(before), None)

    def add_output(self, name: str, value: Value) -> None:
        self._native.add_output(name, self._id_of(value))

    def remove_output(self, name: str) -> None:
        self._native.remove_output(name)

    def replace_input(self, op: Op, old: Value, new: Value) -> None:
        self._native.replace_input(self._id_of(op), self._id_of(old), self._id_of(new))

    def replace_uses(self, old: Value, new: Value) -> None:
        """In every op and output."""
        self._native.replace_uses(self._id_of(old), self._id_of(new))

    def bypass(self, op: Op) -> None:
        """Removes an op of one input and one result. Whatever used the result uses the input."""
        self._native.bypass(self._id_of(op))

    def erase_unused(self) -> None:
        self._native.erase_unused()

    def verify(self) -> None:
        """Raises a ModelError unless the graph is whole."""
        self._native.verify()

    def optimize(self) -> None:
        """Runs Stoker's own passes, as `load` does by itself."""
        self._native.optimize()

    def to_graphviz(self) -> str:
        return self._native.graphviz()

    def __str__(self) -> str:
        return self._native.text()

    def _id_of(self, part: Op | Value) -> int:
        if part.graph is not self:
            raise UsageError(f"{part!r} belongs to another graph")
        return part.id

    def _constant(self, elements: object, place: int | None, beside: str | None) -> Value:
        if beside not in (None, "bool", "string", "bfloat16") and not hasattr(elements, "dtype"):
            typed = np.asarray(elements).astype(beside)
            if typed.dtype.kind in "iu" and not np.array_equal(typed, np.asarray(elements)):
                raise UsageError(f"{elements} is no {beside}, as the operand beside it is")
            elements = typed
        value = self._native.add_op(place, "constant", [], {"value": to_own_tensor("constant", elements)})
        return Value(self, value)
