import numpy as np
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

WEIGHT = relax.const(np.full((4, 4), 0.625, np.float32))


@I.ir_module
class Branching:
    @R.function
    def helper(a: R.Tensor((2, 4), "float32")):
        positive = R.nn.relu(a)
        return positive  # noqa: RET504

    @R.function
    def main(x: R.Tensor((2, 4), "float32"), flag: R.Tensor((), "bool")):
        product = R.matmul(x, WEIGHT)
        halves = R.split(product, 2, axis=1)
        second = halves[1]
        flat = R.reshape(second, (4,))
        if flag:  # noqa: SIM108
            chosen = Branching.helper(product)
        else:
            chosen = R.add(product, product)
        return (chosen, flat)


def relax_chain(length):
    builder, x = relax.BlockBuilder(), relax.Var("x", R.Tensor((1, 8), "float16"))
    with builder.function("main", [x]):
        for _ in range(length):
            x = builder.emit(relax.op.nn.relu(x))
        builder.emit_func_output(x)
    return builder.get()
