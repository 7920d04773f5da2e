from functools import cache

import pytest
import torch
from torch import nn

from netron_export import load, save, summarize
from netron_export.quantization.fold import fold_weights

pytestmark = pytest.mark.newest

ROWS = torch.ones(2, 64)


def dense():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(64, 32)).eval()


def sizes(source, example=None):
    told = summarize(source, example_input=example).to_dict()
    return told["parameters"], told["total_bytes"]


def symmetry(source, example=None):
    nodes = fold_weights(load(source, example_input=example)).nodes
    for node in nodes:
        for body in node.bodies.values():
            nodes += body.nodes
    [weights] = [node.status.weights for node in nodes if node.status and node.status.weights]
    return weights.symmetric


def from_pt2e(**options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    quantizer = xnnpack.XNNPACKQuantizer().set_global(xnnpack.get_symmetric_quantization_config(**options))
    prepared = prepare_pt2e(torch.export.export(dense(), (ROWS,)).module(), quantizer)
    prepared(ROWS)
    return convert_pt2e(prepared)


@pytest.mark.parametrize("options", [{}, {"is_per_channel": True}, {"is_per_channel": True, "is_dynamic": True}])
def test_module_straight_from_convert_pt2e(options):
    module = from_pt2e(**options)
    read = [module.state_dict()[node.target] for node in module.graph.nodes if node.op == "get_attr" and node.users]
    parameters, size = sizes(module)
    assert parameters == sum(parameter.numel() for parameter in dense().parameters())
    # One scale and one zero point are plain numbers of the graph, an f32 and an i64.
    assert size == sum(tensor.nbytes for tensor in read) + (0 if options else 12)
    assert (parameters, size) == sizes(torch.export.export(module, (ROWS,)))


class Turning(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(32, 64))

    def forward(self, x):
        return x @ self.weight.t()


def test_traced_weight_keeps_its_size_through_a_call_without_a_type():
    model = Turning()
    assert sizes(torch.fx.symbolic_trace(model)) == (model.weight.numel(), model.weight.nbytes)


def int4(is_dynamic, mapping, group=32):
    import torchao.quantization as tao

    config = tao.Int8DynamicActivationIntxWeightConfig if is_dynamic else tao.IntxWeightOnlyConfig
    model = dense()
    granularity = tao.PerGroup(group) if group else tao.PerAxis(0)
    tao.quantize_(model, config(torch.int4, granularity, tao.MappingType[mapping]))
    return model


@pytest.mark.parametrize("mapping", ["SYMMETRIC", "ASYMMETRIC"])
@pytest.mark.parametrize(("is_dynamic", "group"), [(False, 32), (False, 0), (True, 32)])
def test_int4_module_program_and_lowered_form_agree(is_dynamic, group, mapping, tmp_path):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower
    from torchao.utils import get_model_size_in_bytes

    model = int4(is_dynamic, mapping, group)
    expected = sum(parameter.numel() for parameter in dense().parameters()), get_model_size_in_bytes(model)
    program = torch.export.export(model, (ROWS,))
    decomposed = program.run_decompositions()
    forms = [(model, ROWS), (program, None), (decomposed, None)]
    if is_dynamic and mapping == "SYMMETRIC":
        forms.append((to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]), None))
    for form in forms:
        assert sizes(*form) == expected
        assert symmetry(*form) is (mapping == "SYMMETRIC")
    torch.export.save(decomposed, tmp_path / "m.pt2")
    assert sizes(tmp_path / "m.pt2") == expected
    assert symmetry(tmp_path / "m.pt2") is None


@cache
def packed_class():
    from torchao.utils import TorchAOBaseTensor

    class Packed(TorchAOBaseTensor):
        """Somebody's own quantized tensor, of 64 columns."""

        tensor_data_names, tensor_attribute_names = ["codes", "steps"], []

        def __new__(cls, codes, steps):
            return torch.Tensor._make_wrapper_subclass(cls, (len(codes), 64), dtype=steps.dtype)

        def __init__(self, codes, steps):
            self.codes, self.steps = codes, steps

    @Packed.implements_torch_function(nn.functional.linear)
    def linear(function, types, arguments, keywords):
        x, weight = arguments[:2]
        return x @ (weight.codes.repeat(1, 8)[:, :64] * weight.steps).t()

    return Packed


def packed(dtype=torch.uint8, columns=32, outputs=32):
    model = nn.Sequential(nn.Linear(64, outputs, bias=False)).eval()
    weight = packed_class()(torch.ones(outputs, columns, dtype=dtype), torch.ones(outputs, 1))
    model[0].weight = nn.Parameter(weight, requires_grad=False)
    return model


@pytest.mark.parametrize(("dtype", "columns"), [(torch.uint8, 32), (torch.uint8, 40), (torch.int32, 8)])
def test_unknown_subclass_has_the_bytes_of_its_parts(dtype, columns, tmp_path):
    model = packed(dtype, columns)
    expected = 32 * 64, model[0].weight.codes.nbytes + model[0].weight.steps.nbytes
    save(model, tmp_path / "export.xml", example_input=ROWS)
    others = torch.fx.symbolic_trace(model), torch.export.export(model, (ROWS,)), tmp_path / "export.xml"
    for form, example in (model, ROWS), *[(other, None) for other in others]:
        assert sizes(form, example) == expected
        assert [layer["status"] for layer in summarize(form, example_input=example).layers] == ["unknown"]


def test_mx_tensor_has_its_true_bytes():
    from torchao.prototype.mx_formats.mx_tensor import MXTensor

    model = nn.Sequential(nn.Linear(64, 32, bias=False))
    weight = MXTensor.to_mx(model[0].weight.detach(), torch.float4_e2m1fn_x2, 32)
    model[0].weight = nn.Parameter(weight, requires_grad=False)
    assert sizes(torch.fx.symbolic_trace(model)) == (32 * 64, weight.qdata.nbytes + weight.scale.nbytes)
