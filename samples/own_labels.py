"""Label one kind of operation your own way, in every viewer: own_labels.py MODEL.xml OUT"""

from __future__ import annotations

import sys

from netron_export import NodeDesc, save


def convolution_window(node: NodeDesc) -> dict[str, str] | None:
    """Get the source's own node, which for an IR file is a NodeDesc."""
    if node.type != "Convolution" or len(node.inputs) < 2:
        return None  # keeps the usual attributes
    kernel = "x".join(map(str, node.inputs[1].shape[2:]))
    return {"window": f"{kernel} by {node.attrs['strides']}"}


if __name__ == "__main__":
    save(sys.argv[1], sys.argv[2], get_attributes_fn=convolution_window)
