"""The package's root, and the imports between its modules."""

from graphlib import TopologicalSorter

import grimp

from tests.conftest import ROOT


def test_root_holds_only_the_public_surface():
    names = {path.stem for path in (ROOT / "netron_export").glob("*.py")}
    assert names == {"__init__", "__main__", "api", "errors", "explorer_adapter"}


def test_no_modules_import_one_another_in_a_circle():
    graph = grimp.build_graph("netron_export", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
