"""Reports call layers by their modules, and each such label works as a pattern."""

import pytest

from netron_export import check, diff, summarize
from netron_export.pipeline.options import analysed
from netron_export.selection.patterns import Finder
from tests.graphs import Sketch


def torch_like(*operations):
    add = Sketch()
    last = add("x", "Parameter")
    for name, node_type, module in operations:
        weights = [add(f"w_{name}", "Const", shape=(8, 8))] if node_type == "linear" else []
        last = add(
            name, node_type, last, *weights, notes={"module": module, "source_type": f"aten.{node_type}.default"}
        )
        last.node_type = {"linear": "FullyConnected"}.get(node_type, node_type)
    return add.end(last)


LABELLED = {
    "blocks.0.fc": ("linear_1", "linear", "blocks.0.fc"),
    "blocks.0.fc/view": ("view_7", "view", "blocks.0.fc"),
    "blocks.0.act": ("gelu", "gelu", "blocks.0.act"),
    "blocks.0/relu": ("relu_4", "relu", "blocks.0"),
    "blocks.0/add": ("add", "add", "blocks.0"),
    "blocks.0/add_1": ("add_1", "add", "blocks.0"),
    "twice/linear_2": ("linear_2", "linear", "twice"),
    "twice/linear_3": ("linear_3", "linear", "twice"),
    "head/linear": ("linear_4", "linear", "head"),
    "aux.head": ("linear_5", "linear", "aux.head"),
    "linear/linear": ("linear_6", "linear", "linear"),
    "cumsum": ("cumsum", "cumsum", ""),
}
MODEL = torch_like(*LABELLED.values())


@pytest.mark.parametrize("label", LABELLED)
def test_label_means_its_operation_and_no_other_layer(label):
    finder = Finder(analysed(MODEL))
    [node] = [node for node in finder.nodes if node.name == LABELLED[label][0]]
    assert finder.label_of(node) == label
    meant = {finder.nodes[at].name for at in finder.find(label, names_first=True)}
    assert meant - {"view_7"} == {node.name} - {"view_7"}
    assert node.name in meant


def test_text_has_modules_and_json_has_names():
    verdict = check(MODEL, no_float=True)
    assert verdict.failures[0] == {"rule": "no_float", "name": "linear_1", "found": "float", "module": "blocks.0.fc"}
    assert summarize(MODEL).to_dict()["float_layers"][0] == "linear_1"
    for report in verdict, summarize(MODEL), diff(torch_like(LABELLED["cumsum"]), MODEL):
        for text in str(report), report.to_markdown(), report._repr_html_():
            assert "blocks.0.fc" in text.replace("\\", "")


def test_collapsed_labels_of_a_long_report_work_as_exceptions():
    operations = []
    for block in range(30):
        operations += [
            (f"linear_{2 * block}", "linear", f"b.{block}.fc"),
            (f"linear_{2 * block + 1}", "linear", f"b.{block}"),
        ]
    model = torch_like(*operations)
    printed = [line.split()[3] for line in str(check(model, no_float=True)).splitlines()[2:-1]]
    assert printed == ["b.{0-29}.fc", "b.{0-29}/linear"]
    assert len(check(model, no_float=True, allow=printed[1]).failures) == 30
    assert check(model, no_float=True, allow=printed)


def test_openvino_counter_goes_by_the_module_around_it():
    add = Sketch()
    last = add("x", "Parameter")
    for block in range(2):
        last = add(f"Multiply_57{block}5", "Convolution", last, add(f"w{block}", "Const", shape=(8, 8, 1, 1)))
        last = add(f"__module.layer.{block}.bn/aten::batch_norm/Add", "Add", last)
    model = add.end(last)
    assert [line.split()[-1] for line in str(check(model, no_float=True)).splitlines()[2:4]] == ["layer.0", "layer.1"]
    assert [failure["name"] for failure in check(model, no_float=True, allow="layer.0").failures] == ["Multiply_5715"]
