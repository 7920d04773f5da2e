import numpy as np
import tvm
from tvm import relax
from tvm.script import relax as R

from netron_export import check, load, summarize
from tests.graphs import rows
from tests.tvm_zoo import Branching, relax_chain


def test_module_gives_one_graph_for_each_function(draw):
    picture = draw(Branching)
    assert [node["name"] for node in picture.nodes] == ["helper", "main"]
    assert picture["helper"]["body"]["positive"]["colour"] == "Activation"


def test_bindings_tuples_and_constants(draw, export):
    main = draw(Branching)["main"]["body"]
    assert [rows(node) for node in main.nodes if node["type"] == "MatMul"] == [["float32[4,4]"]]
    assert (main["halves"]["attrs"]["axis"], main["second"]["attrs"]["index"], main["flat"]["attrs"]["arg1"]) == (
        1,
        "1",
        "4",
    )
    assert main["second"]["outputs"][0]["type"] == "float32[2,2]"
    assert main.connections()["halves", "second"] == 1
    assert "0.625" not in export(Branching).read_text()


def test_if_unfolds_and_takes_what_its_branches_use(draw):
    picture = draw(Branching)
    assert picture["main"]["body"].connections()["product", "chosen"] == 1
    assert [node["attrs"]["callee"] for node in picture["then"]["body"].nodes if node["type"] == "Call"] == ["helper"]
    assert max(picture["else"]["body"].connections().values()) == 2  # product + product


def test_unknown_kinds_are_drawn_plainly(draw):
    types = {node["type"] for node in draw(relax.transform.LegalizeOps()(Branching)).everything()}
    assert {"PrimFunc", "call_tir"} <= types


def test_single_function_is_the_graph_itself_however_long():
    assert summarize(relax_chain(3000)).to_dict()["operations"] == {"ReLU": 3000}
    assert load(relax_chain(1)["main"]).nodes[1].outputs[0].precision == "f16"


def test_bound_weights_never_enter_the_file(export):
    def bound_to(value):
        weights = [tvm.runtime.tensor(np.full(4, value, np.float32))]
        return relax_chain(1)["main"].with_attr("params", weights).with_attr("num_input", 1)

    first, second = (export(bound_to(value)).read_text() for value in (0.625, 0.375))
    assert first == second
    assert "num_input" in first


def test_function_with_a_code_generator_is_delegated():
    from tvm.relax.dpl import is_op, wildcard

    pattern = ("mine.matmul", is_op("relax.matmul")(wildcard(), wildcard()))
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor((4, 4), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            result = builder.emit_output(relax.op.nn.relu(builder.emit(relax.op.matmul(x, x))))
        builder.emit_func_output(result)
    partitioned = relax.transform.FuseOpsByPattern([pattern], annotate_codegen=True)(builder.get())
    assert summarize(builder.get()).to_dict()["not_delegated"] is None
    assert [failure["name"] for failure in check(partitioned, delegated=True).failures] == ["gv"]
    assert check(partitioned, delegated=True, allow="ReLU")
