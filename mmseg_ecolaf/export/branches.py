"""Turning a choice by a scalar into an ``If``, so that the side that is not chosen does not run."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir


def _choices(graph: ir.Graph) -> list[list[ir.Node]]:
    """The ``Where`` nodes of each scalar condition, which is what ``when`` leaves in a graph."""
    found: dict[ir.Value, list[ir.Node]] = defaultdict(list)
    for node in graph:
        condition = node.inputs[0] if node.op_type == "Where" else None
        if condition is not None and condition.shape is not None and condition.shape.rank() == 0:
            found[condition].append(node)
    return list(found.values())


def _only_for(graph: ir.Graph, choices: Sequence[ir.Node]) -> list[ir.Node]:
    """The nodes whose results serve nothing but the true side of these choices, in order."""
    inside: dict[ir.Node, None] = {}

    def is_inside(value: ir.Value) -> bool:
        uses = (user in inside or (user in choices and at == 1) for user, at in value.uses())
        return all(uses) and not value.is_graph_output()

    for node in reversed(graph):
        if node not in choices and all(map(is_inside, node.outputs)):
            inside[node] = None
    return [*reversed(inside)]


def _branch(name: str, nodes: Sequence[ir.Node], results: Sequence[ir.Value | None]) -> ir.Graph:
    copies = [ir.node("Identity", [value]) for value in results]
    for index, (copy, value) in enumerate(zip(copies, results, strict=True)):
        assert value is not None
        copy.name = copy.outputs[0].name = f"{name}_{index}"
        copy.outputs[0].type = value.type
    return ir.Graph([], [copy.outputs[0] for copy in copies], nodes=[*nodes, *copies], name=name)


def _take_weights(graph: ir.Graph, branch: ir.Graph) -> None:
    """A runtime optimises a branch best if it holds its own weights."""
    inside = set(branch)
    for value in {value for node in branch for value in node.inputs if value is not None}:
        if value.name in graph.initializers and all(user in inside for user, _ in value.uses()):
            branch.register_initializer(graph.initializers.pop(str(value.name)))


def add_branches(model: ir.Model) -> None:
    graph = model.graph
    for choices in _choices(graph):
        if not (nodes := _only_for(graph, choices)):
            continue
        graph.remove(nodes)
        name = choices[0].name
        then = _branch(f"{name}_then", nodes, [node.inputs[1] for node in choices])
        otherwise = _branch(f"{name}_else", [], [node.inputs[2] for node in choices])
        sides = {"then_branch": then, "else_branch": otherwise}
        choice = ir.node(
            "If", choices[0].inputs[:1], sides, num_outputs=len(choices), name=f"{name}_if"
        )
        old = [node.outputs[0] for node in choices]
        ir.convenience.replace_nodes_and_values(
            graph, choices[-1], choices, [choice], old, choice.outputs
        )
        _take_weights(graph, then)
        graph.sort()
