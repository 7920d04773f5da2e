"""Each viewer's file, read back as the names of its operations and the pairs that are connected."""

import json
import re
from collections import Counter

import dacite
import pygraphviz
from lxml import etree
from model_explorer import graph_builder
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def dot_names(path):
    """Return each node's name as Graphviz itself prints it, in the first line of its tooltip."""
    svg = etree.fromstring(pygraphviz.AGraph(str(path)).draw(format="svg", prog="dot"))
    return {
        node.findtext("{*}title"): node.find(".//{*}a").get("{http://www.w3.org/1999/xlink}title").split("\n")[0]
        for node in svg.iterfind(".//{*}g[@class='node']")
        if not node.findtext("{*}title").startswith("legend")
    }


def dot(path):
    names = dot_names(path)
    return set(names.values()), Counter((names[a], names[b]) for a, b in pygraphviz.AGraph(str(path)).edges())


def tensorboard_run(folder):
    return EventAccumulator(str(folder)).Reload()


def tensorboard(folder):
    nodes = tensorboard_run(folder).Graph().node
    names = {node.name: node.attr["name"].s.decode() for node in nodes}
    assert len(names) == len(nodes)
    return set(names.values()), Counter(
        (names[re.sub(r":\d+$", "", a)], names[node.name]) for node in nodes for a in node.input
    )


def explorer_graphs(path):
    return dacite.from_dict(graph_builder.GraphCollection, json.loads(path.read_text("utf-8"))).graphs


def explorer(path):
    found, pairs = set(), Counter()
    for graph in explorer_graphs(path):
        names = {node.id: next(attr.value for attr in node.attrs if attr.key == "name") for node in graph.nodes}
        assert len(names) == len(graph.nodes)
        found.update(names.values())
        pairs.update((names[edge.sourceNodeId], names[node.id]) for node in graph.nodes for edge in node.incomingEdges)
    return found, pairs


def text(path, known):
    """Read the dataflow trees. A line's consumer is the last node that was defined in the column to its left."""
    found, pairs = set(), Counter()
    for tree in path.read_text("utf-8").split("Dataflow of ")[1:]:
        names, links, last = {}, [], {}
        found.add(tree.partition("\n")[0])  # a function is its tree
        for line in tree.split("\n")[1:]:
            if match := re.match(r"(.*?)(← |─ |^)(?:\d+: )?(?:output \d+ of )?(see )?%(\d+)  (.*)", line):
                indent, joint, is_reference, number, rest = match.groups()
                column = len(indent) + 2 * (joint == "─ ")
                if joint:
                    links.append((number, last[column - 5 * (joint == "─ ")]))
                if not is_reference:
                    last[column] = number
                    names[number] = next(field for field in reversed(rest.split("  ")) if field in known)
        found.update(names.values())
        pairs.update((names[source], names[target]) for source, target in links)
    return found, pairs
