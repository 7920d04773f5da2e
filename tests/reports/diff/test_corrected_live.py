"""The fixtures are what the releases exported, with the sizes and statuses that they got wrong."""

from pathlib import Path

import nncf
import pytest
import torch

from netron_export import diff
from tests.readers.nncf.test_hidden_weights_live import compressed, product
from tests.readers.torch.test_sizes_live import ROWS, from_pt2e, int4, packed

pytestmark = pytest.mark.newest

EXPORTS = Path(__file__).parents[2] / "fixtures" / "corrected"


def test_int4_module_equals_its_older_export():
    assert not diff(EXPORTS / "int4_module_2.xml", int4(False, "SYMMETRIC"), example_input=ROWS)
    assert diff(EXPORTS / "int4_module_2.xml", int4(False, "ASYMMETRIC"), example_input=ROWS)


def test_lowered_int4_program_equals_its_older_export():
    lowered = torch.export.export(int4(False, "SYMMETRIC"), (ROWS,)).run_decompositions()
    assert not diff(EXPORTS / "int4_lowered_2.xml", lowered)


def test_unknown_subclass_equals_its_older_export():
    assert not diff(EXPORTS / "subclass_2.xml", packed(), example_input=ROWS)
    assert diff(EXPORTS / "subclass_2.xml", packed(outputs=16), example_input=ROWS)


def test_pt2e_module_equals_its_older_export():
    assert not diff(EXPORTS / "pt2e_2.xml", from_pt2e(is_per_channel=True))
    assert diff(EXPORTS / "pt2e_2.xml", from_pt2e())


@pytest.mark.parametrize(("name", "mode"), [("nvfp4_2", "NVFP4"), ("nvfp4_unfolded_2", "NVFP4"), ("nf4_1", "NF4")])
def test_nncf_graph_of_narrow_floats_equals_its_older_export(name, mode):
    assert not diff(EXPORTS / f"{name}.xml", compressed(product(), mode))


def test_older_export_of_nvfp4_differs_from_the_float_model():
    assert diff(EXPORTS / "nvfp4_2.xml", nncf.build_graph(product()))
