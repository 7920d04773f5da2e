"""The package's root, and the imports between its modules."""

import importlib
from graphlib import TopologicalSorter

import grimp
import pytest

from tests.conftest import ROOT

MOVED = """arguments:parse commands:run notebook:show options:GET_ATTRIBUTES_FN_TYPE output:write plugins:load
progress:report questions:diff_of page.netron:installed display.text:visible quantization.scheme:Status cli:main"""


def test_root_holds_only_the_public_surface():
    names = {path.stem for path in (ROOT / "netron_export").glob("*.py")}
    assert names == {"__init__", "__main__", "api", "errors", "explorer_adapter"}


@pytest.mark.parametrize("old", MOVED.split())
def test_module_that_moved_imports_under_its_old_name(old):
    module, name = old.split(":")
    assert hasattr(importlib.import_module(f"netron_export.{module}"), name)


def test_no_modules_import_one_another_in_a_circle():
    graph = grimp.build_graph("netron_export", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
