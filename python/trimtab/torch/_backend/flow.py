"""Who reads, shares and changes each tensor of a graph. A pattern asks this before it rewrites."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true
from torch.fx.node import map_aggregate

from trimtab.torch._backend.operators import (
    QUERIES,
    RESHAPES,
    first_input,
    is_mode_switch,
    name_of,
    operator_of,
)
from trimtab.torch._private import functorch, grad_under_transform, has_storage
from trimtab.torch._stock import PLAIN_TYPES

_CHANGE_THEIR_STATE = re.compile(r"(batch|instance)_norm|embedding|rrelu|fake_quant")
_CHANGE_THE_SHAPE = re.compile(r"t|transpose|swap.*|(un)?squeeze|resize.*|as_strided|set")
_TAKE_GRADIENTS = (torch.autograd.grad, grad_under_transform)
_MAY_BE_VIEWS = RESHAPES | {"view_as", "reshape_as", "ravel", "rearrange", "to"}


@dataclass(eq=False)
class Storage:
    """Memory that several nodes may share."""

    nodes: list[Node] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)  # their places in the graph
    is_reshaped: bool = False  # in place, so Dynamo's example has only the last shape
    is_public: bool = False  # code outside the graph holds it, before or after


@dataclass
class Facts:
    place: int
    region: int  # the same for nodes that run under the same modes
    storage: Storage


class Flow:
    """Also makes the readers that follow an in-place operator read its node, not its operand's."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._facts: dict[Node, Facts] = {}
        self._storages: dict[int, Storage] = {}
        region = 0
        self.takes_gradients = any(each.target in _TAKE_GRADIENTS for each in graph.nodes)
        inputs = (each for node in graph.find_nodes(op="placeholder") for each in _tensors(node))
        # A penalty is the usual reason for an input that is a leaf and requires a gradient.
        self.expects_second_order = self.takes_gradients or any(
            x.requires_grad and x.is_leaf and not isinstance(x, torch.nn.Parameter) for x in inputs
        )
        for place, node in enumerate(graph.nodes):
            region += is_mode_switch(node)
            self._facts[node] = Facts(place, region, self._storage_for(node))
            self.storage(node).nodes.append(node)
            self._note_effects(node, place)
        for node in graph.nodes:
            if name_of(node) in QUERIES:
                self._ask_earlier(node)

    def _storage_for(self, node: Node) -> Storage:
        addresses = [_address(each) for each in _tensors(node)]
        shared = [self._storages[each] for each in addresses if each in self._storages]
        # An example's layout may not be the real one, and so it may be a copy of what is a view.
        if name_of(node) in _MAY_BE_VIEWS and _keeps_dtype(node):
            shared.append(self.storage(first_input(node)))
        storage = shared[0] if shared else Storage()
        for other in {*shared} - {storage}:
            self._merge(storage, other)
        self._storages |= dict.fromkeys(addresses, storage)
        storage.is_public |= _is_unknown(node)
        return storage

    def _merge(self, storage: Storage, other: Storage) -> None:
        storage.nodes += other.nodes
        storage.writes += other.writes
        storage.is_reshaped |= other.is_reshaped
        storage.is_public |= other.is_public
        for node in other.nodes:
            self._facts[node].storage = storage
        self._storages = {a: storage if s is other else s for a, s in self._storages.items()}

    def _note_effects(self, node: Node, place: int) -> None:
        operator, inputs = operator_of(node), node.all_input_nodes
        written: list[Node] = []
        if _is_unknown(node):
            written = [] if node.op == "output" else inputs
            for each in inputs:
                self.storage(each).is_public = True
        elif operator.is_in_place and _tensors(target := first_input(node)):
            written = [target]
            self.storage(target).is_reshaped |= bool(_CHANGE_THE_SHAPE.fullmatch(operator.name))
            if self.storage(node) is self.storage(target):
                target.replace_all_uses_with(node, lambda user: user not in self._facts)
        elif operator.is_in_place or node.kwargs.get("out") is not None:
            written = inputs
        elif _CHANGE_THEIR_STATE.search(operator.name):
            written = inputs[1:]
        for each in written:
            self.storage(each).writes.append(place)

    def nodes(self) -> Iterator[Node]:
        """Those that are there now, as far as they still are when their turn comes."""
        return (node for node in list(self.graph.nodes) if node in self._facts)

    def storage(self, node: Node) -> Storage:
        return self._facts[node].storage

    def place(self, node: Node) -> int:
        return self._facts[node].place

    def region(self, node: Node) -> int:
        return self._facts[node].region

    def tensor(self, node: Any) -> Any:
        """The example, if the node is a plain tensor whose shape and dtype it tells. Else None."""
        value = node.meta.get("example_value") if isinstance(node, Node) else None
        if not isinstance(value, Tensor) or self.storage(node).is_reshaped:
            return None
        while functorch.is_gradtrackingtensor(value):
            value = functorch.get_unwrapped(value)
        is_plain = type(value) in PLAIN_TYPES and not functorch.is_functorch_wrapped_tensor(value)
        is_strided = value.layout is torch.strided and not value.is_nested
        return node.meta["example_value"] if is_plain and is_strided else None

    def only_reader(self, node: Node) -> Node | None:
        """If it also runs under the same modes."""
        readers = list(node.users)
        return readers[0] if len(readers) == 1 and self.are_together(node, *readers) else None

    def are_together(self, *nodes: Node) -> bool:
        return len({self._facts[each].region for each in nodes}) == 1

    def is_written(
        self, node: Node, after: Node, before: Node | None = None, but_by: Iterable[Node] = ()
    ) -> bool:
        start, end = self.place(after), self.place(before) if before else float("inf")
        own = {self.place(each) for each in but_by if operator_of(each).is_in_place}
        return any(start < at < end and at not in own for at in self.storage(node).writes)

    def stays(self, node: Node, after: Node) -> bool:
        """Whether nothing can change the tensor from then on, in the graph or outside it."""
        return not (self.storage(node).is_public or self.is_written(node, after))

    def is_only_seen_by(self, node: Node, reader: Node) -> bool:
        """Whether `reader` may change the tensor, or leave it as it is, and nobody can tell."""
        storage, place = self.storage(node), self.place(reader)
        earlier = [each for each in storage.nodes if self.place(each) < place]
        is_given = any(map(_is_unknown, earlier))
        users = (user for each in earlier for user in each.users if user is not reader)
        return not (is_given or any(_is_unknown(u) or self.place(u) > place for u in users))

    def can_leave_out(self, writer: Node) -> bool:
        """Whether a call that changes nothing may take the place of this operator."""
        if not operator_of(writer).is_in_place:
            return True
        target = first_input(writer)
        part, whole = self.tensor(target), self.tensor(self.storage(target).nodes[0])
        if part is None or whole is None or not is_same_shape([part.numel()], [whole.numel()]):
            return False  # the result would be a slice, with gaps
        return self.is_only_seen_by(target, writer)

    def leave_out(self, writer: Node) -> None:
        """Notes that such a call will, so that the result has memory of its own."""
        if not operator_of(writer).is_in_place:
            return
        earlier, place = self.storage(writer), self.place(writer)
        at = earlier.nodes.index(writer)
        nodes = [
            each
            for index, each in enumerate(earlier.nodes)
            if (self.place(each), index) >= (place, at) and each is not first_input(writer)
        ]
        writes = [each for each in earlier.writes if each > place]
        later = Storage(nodes, writes, earlier.is_reshaped, earlier.is_public)
        earlier.nodes = [each for each in earlier.nodes if each not in nodes]
        earlier.writes = [each for each in earlier.writes if each < place]
        earlier.is_public = False
        for each in nodes:
            self._facts[each].storage = later

    def insert(
        self, before: Node, target: Any, *args: Any, value: Any = None, **kwargs: Any
    ) -> Node:
        with self.graph.inserting_before(before):
            op = "call_method" if isinstance(target, str) else "call_function"
            node = self.graph.create_node(op, target, args, kwargs)
        node.meta = {**before.meta, "example_value": value}
        facts = self._facts[before]
        self._facts[node] = Facts(facts.place, facts.region, Storage([node]))
        return node

    def replace(self, old: Node, new: Node) -> None:
        """`new` takes over the readers of `old`, its example and its memory. `old` is erased."""
        old.replace_all_uses_with(new, lambda user: user is not new)
        new.meta["example_value"] = old.meta["example_value"]
        self.storage(new).nodes.remove(new)
        storage = self._facts[new].storage = self.storage(old)
        storage.nodes.insert(storage.nodes.index(old), new)
        self.erase([old])

    def take_result(self, node: Node, item: Node) -> None:
        """For a node that now gives a tuple: `item` takes the place of its one result."""
        node.replace_all_uses_with(item, lambda user: user is not item)
        item.meta = dict(node.meta)
        self._facts[item].storage = self.storage(node)
        self.storage(node).nodes.append(item)

    def move(self, node: Node, before: Node) -> None:
        before.prepend(node)
        self._facts[node].place = self.place(before)

    def bypass(self, node: Node, operand: Node) -> None:
        """For a node that gives its operand's values."""
        node.replace_all_uses_with(operand)
        if self.storage(node) is not self.storage(operand):
            self._merge(self.storage(operand), self.storage(node))
        self.erase([node])

    def erase(self, nodes: Iterable[Node]) -> None:
        for node in sorted(nodes, key=self.place, reverse=True):
            self._facts.pop(node).storage.nodes.remove(node)
            self.graph.erase_node(node)

    def erase_unread(self, nodes: set[Node]) -> None:
        """Those that only others among them read. None may have an effect."""
        for node in reversed(self.graph.nodes):
            if node in nodes and node in self._facts and not node.users:
                self.erase([node])

    def _ask_earlier(self, query: Node) -> None:
        """A query of a shape goes to the first node that has it, and so holds no fusion up."""
        while (asked := self.tensor(node := first_input(query))) is not None:
            values = ((each, self.tensor(each)) for each in node.all_input_nodes)
            same = [n for n, v in values if v is not None and is_same_shape(v.shape, asked.shape)]
            if not same:
                return
            query.replace_input_with(node, same[0])


def _is_unknown(node: Node) -> bool:
    return not name_of(node)


def _tensors(node: Any) -> list[Tensor]:
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    leaves: list[Any] = []
    map_aggregate(value, leaves.append)
    return [each for each in leaves if isinstance(each, Tensor)]


def _address(tensor: Tensor) -> int:
    while functorch.is_functorch_wrapped_tensor(tensor):
        tensor = functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()._cdata if has_storage(tensor) else id(tensor)


def _keeps_dtype(node: Node) -> bool:
    before, after = ([each.dtype for each in _tensors(n)] for n in (first_input(node), node))
    return bool(after) and after == before


def number(argument: Any) -> Any:
    """A Python number, the symbol that a node gives for one, or None."""
    value = argument.meta.get("example_value") if isinstance(argument, Node) else argument
    return value if type(value) in (int, float, torch.SymInt, torch.SymFloat) else None


def equals(argument: Any, expected: Any) -> bool:
    """For a symbol, Dynamo then guards the answer."""
    return (value := number(argument)) is not None and guard_or_false(value == expected)


def hint_of(size: Any) -> int:
    """A dynamic size counts as it was when traced, and one that the data decides as 0."""
    return size if type(size) is int else size.node.hint or 0


def element_count(x: Any) -> int:
    return hint_of(x.numel())


def is_same_shape(first: Iterable[Any], second: Iterable[Any]) -> bool:
    first, second = tuple(first), tuple(second)
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(statically_known_true(a == b) for a, b in pairs)
