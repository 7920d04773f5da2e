"""Asks Netron's own loader, under Node, what it reads from a file."""

import json
import shutil
import subprocess
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree as ET


class Refused(AssertionError):
    pass


def package_folder(name):
    return Path(find_spec(name).origin).parent


def is_group(node):
    return bool(node["body"]) and node["attrs"].get("kind") == "group"


class Picture:
    """One level of what Netron would draw."""

    def __init__(self, graph, aside):
        """``aside`` has the source of each input whose edge is in the file and not drawn."""
        self.aside = aside
        self.pills, self.exits = graph["pills"], graph["exits"]
        self.all = graph["nodes"]
        # Netron draws a "-" box for each output of a body.
        self.nodes = [node for node in self.all if node["type"] != "-"]
        for node in self.nodes:
            # What stands on the screen, and the plain type and name from the side bar.
            node["header"], node["title"] = node["type"], node["name"]
            if " " in node["header"]:
                node["type"] = node["attrs"].get("type", node["header"])
            if is_group(node):
                node["name"] = node["attrs"].get("group", node["title"])
            node["body"] = node["body"] and Picture(node["body"], aside)
        self.groups = {node["name"]: node["body"] for node in self.nodes if is_group(node)}

    def __getitem__(self, name):
        [node] = [node for node in self.everything() if node["name"] == name]
        return node

    def levels(self):
        yield self
        for node in self.nodes:
            if node["body"]:
                yield from node["body"].levels()

    def everything(self):
        return [node for level in self.levels() for node in level.nodes]

    def names(self):
        return {node["name"] for node in self.everything()}

    def widest(self):
        return max(len(level.all) + len(level.pills) for level in self.levels())

    def arrows(self):
        """Return the arrows of this level, as positions in ``nodes``."""
        makers = {tensor["id"]: at for at, node in enumerate(self.nodes) for tensor in node["outputs"]}
        return {
            (makers[t["id"]], at) for at, node in enumerate(self.nodes) for t in node["inputs"] if t["id"] in makers
        }

    def _source(self, tensor):
        return self.aside.get(tensor["id"], tensor["id"])

    def _makers(self, outer):
        """Map each tensor of this level to a function that names its operation, through any group boundaries."""
        makers = {
            pill["id"]: (outer(at) if outer else lambda pill=pill: pill["slot"]) for at, pill in enumerate(self.pills)
        }
        inner = {}
        for node in self.nodes:
            if not is_group(node):
                makers.update((tensor["id"], lambda node=node: node["name"]) for tensor in node["outputs"])
                continue
            body = node["body"]
            found, deeper = body._makers(lambda at, node=node: lambda: makers[self._source(node["inputs"][at])]())
            inner.update({body: found, **deeper})
            feeding = {box["outputs"][0]["id"]: box["inputs"][0]["id"] for box in body.all if box["type"] == "-"}
            for tensor, leaving in zip(node["outputs"], body.exits, strict=True):
                makers[tensor["id"]] = found[feeding[leaving["id"]]]
        return makers, inner

    def connections(self):
        """Return the pairs of connected names, with the groups dissolved."""
        makers, inner = self._makers(None)
        return Counter(
            (found[self._source(tensor)](), node["name"])
            for level, found in {self: makers, **inner}.items()
            for node in level.nodes
            for tensor in node["inputs"]
            if not is_group(node) and self._source(tensor) in found
        )


class Loader:
    def __init__(self, folder):
        # Node takes Netron's .js files for modules only beside a package.json that says so.
        for file in (*package_folder("netron").glob("*.js"), package_folder("netron") / "openvino-metadata.json"):
            shutil.copy(file, folder)
        (folder / "package.json").write_text('{"type": "module"}')
        script = shutil.copy(Path(__file__).with_suffix(".mjs"), folder)
        # Playwright's package carries a Node of its own.
        node = shutil.which("node", path=package_folder("playwright") / "driver")
        self.process = subprocess.Popen([node, script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __call__(self, path):
        self.process.stdin.write(json.dumps(str(path)).encode() + b"\n")
        self.process.stdin.flush()
        answer = json.loads(self.process.stdout.readline())
        if "refused" in answer:
            raise Refused(answer["refused"])
        ends = [
            [edge.get(key) for key in ("to-layer", "to-port", "from-layer", "from-port")]
            for edge in ET.parse(path).iterfind(".//side_edges/edge")
        ]
        return Picture(answer, {":".join(end[:2]): ":".join(end[2:]) for end in ends})

    def close(self):
        self.process.communicate()
