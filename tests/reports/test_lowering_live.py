"""What was not delegated, and what lowering does to statuses, at each of ExecuTorch's stages."""

import copy
import itertools
from functools import cache

import pytest
import torch
from torch import nn

from netron_export import ExportError, check, diff, load, save, summarize
from tests.netron.browser import box
from tests.writers.html.test_page_live import opened

pytestmark = pytest.mark.newest


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.norm, self.conv2 = nn.Conv2d(4, 4, 1, bias=False), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        return x + self.conv2(torch.relu(self.norm(self.conv1(x))))


class Scan(nn.Module):
    def forward(self, x):
        return torch.cumsum(x, 1)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (
            nn.Linear(64, 64),
            nn.Linear(64, 64),
            nn.Linear(64, 64),
            nn.Linear(64, 32, False),
        )

    def forward(self, x):
        return self.out(nn.functional.scaled_dot_product_attention(self.q(x), self.k(x), self.v(x)))


def quantized(kind, in_float=None):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao import quantization as ao
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    model, example = Attention().eval(), (torch.randn(1, 4, 64),)
    if kind == "8da4w":
        config = ao.Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=ao.PerGroup(32))
        ao.quantize_(model, config)
        return model, example
    if kind == "cnn":
        model, example = nn.Sequential(), (torch.randn(1, 4, 8, 8),)
        model.stem, model.scan, model.block = nn.Conv2d(4, 4, 1), Scan(), Block()
    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    quantizer.set_filter_function(
        lambda node: in_float not in [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    )
    prepared = prepare_pt2e(torch.export.export(model.eval(), example).module(), quantizer)
    prepared(*example)
    return convert_pt2e(prepared), example


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge, to_edge_transform_and_lower

    @cache
    def of(kind, in_float=None):
        module, example = quantized(kind, in_float)
        program = torch.export.export(module, example)
        sources = {"program": load(program)}
        if kind != "8da4w":
            sources["module"] = load(module)
        if not in_float:
            sources["edge"] = load(to_edge(copy.deepcopy(program)))
        lowered = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
        sources["lowered"] = load(lowered)
        final = lowered.to_executorch()
        sources["final"], sources["file"] = load(final), tmp_path_factory.mktemp(kind) / "model.pte"
        sources["file"].write_bytes(final.buffer)
        return sources

    return of


def not_delegated(source):
    return summarize(source).to_dict()["not_delegated"]


@pytest.mark.parametrize("kind", ["cnn", "attention", "8da4w"])
def test_lowering_changes_no_status(stages, kind):
    for before, after in itertools.permutations(stages(kind).values(), 2):
        assert not diff(before, after, only_quantization=True)
    changes = diff(stages(kind)["program"], stages(kind)["file"], only_quantization=True)
    assert f"No difference in the status of {3 if kind == 'cnn' else 4} layers" in str(changes)


def test_layer_left_in_float_is_reported_across_lowering(stages, tmp_path):
    for stage in "lowered", "final", "file":
        changes = diff(stages("cnn")["module"], stages("cnn", "block.conv2")[stage], only_quantization=True)
        assert (changes.added, changes.removed) == ([], [])
        [layer] = changes.changed
        assert layer["module"] == "block.conv2"
        assert layer["changes"] == [{"what": "quantization", "before": "W8A8", "after": "float"}]
        assert "\n    block.conv2\n" in str(changes)
    save(changes.to_graph(), tmp_path / "changes.html")


def test_layers_of_another_model_are_removed_and_added(stages):
    changes = diff(stages("cnn")["program"], stages("attention")["file"], only_quantization=True)
    assert (len(changes.removed), len(changes.added)) == (3, 4)


def test_each_stage_and_its_export_tell_what_was_not_delegated(stages, tmp_path):
    sources = stages("cnn")
    assert not_delegated(sources["lowered"]) == not_delegated(sources["final"]) == ["aten_cumsum_default"]
    assert not_delegated(sources["file"]) == ["cumsum"]
    assert {"aten_convolution_default", "aten_cumsum_default"} < set(not_delegated(sources["edge"]))
    assert not_delegated(sources["program"]) is None
    for source, fold in itertools.product(sources.values(), (True, False)):
        save(source, tmp_path / "export.xml", fold=fold)
        assert not_delegated(tmp_path / "export.xml") == not_delegated(source)


def test_gate_takes_a_module_or_a_type_as_its_exception(stages):
    sources = stages("cnn")
    assert "not delegated  scan\n" in str(check(sources["lowered"], delegated=True))
    assert check(sources["lowered"], delegated=True, no_float=True, allow="scan")
    for stage in "lowered", "final", "file":
        assert not check(sources[stage], delegated=True)
        assert check(sources[stage], delegated=True, allow="cumsum")
    with pytest.raises(ExportError, match="does not say what was delegated"):
        check(sources["program"], delegated=True)


def test_without_a_partitioner_nothing_is_delegated(tmp_path):
    from executorch.exir import to_edge

    edge = to_edge(torch.export.export(nn.Sequential(Scan(), nn.Flatten(0), nn.Tanh()), (torch.ones(2, 2),)))
    assert len(not_delegated(edge.exported_program())) == 3
    final = edge.to_executorch()
    (tmp_path / "model.pte").write_bytes(final.buffer)
    assert (
        not_delegated(final) == not_delegated(final.exported_program()) == ["aten_cumsum_default", "aten_tanh_default"]
    )
    assert not_delegated(tmp_path / "model.pte") == ["cumsum", "tanh"]


def test_tags_tell_it_too_and_a_lowered_module_is_all_delegated():
    from tests.torch_zoo import executorch_stages

    assert not_delegated(executorch_stages()["partitioned"]) == ["aten_cumsum_default"]
    assert not_delegated(executorch_stages()["lowered"].exported_program().graph_module.lowered_module_0) == []


def test_page_leads_to_what_was_not_delegated(stages, browser, tmp_path):
    save(stages("cnn")["lowered"], tmp_path / "page.html")
    with opened(browser, tmp_path / "page.html") as page:
        [button] = page.locator("#verdict ul", has_text="Not delegated").locator("button").all()
        assert button.text_content() == "scan"
        button.click()
        page.wait_for_url("**/*aten_cumsum_default*")
        assert box(page, "aten_cumsum_default").is_visible()
