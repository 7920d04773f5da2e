"""`blame` answers on small drawn graphs after each real toolkit, and its figures are those of the runtime."""

import pytest

from tests.accuracy import drawn

# Two for each recipe, and those that have found a fault.
SEEDS = [*range(7), *range(10, 20), 23, 33, 34, 35, 37, 46, 47, 113, 38, 57, 78, 79, 88, 106]


@pytest.mark.newest
@pytest.mark.parametrize("seed", SEEDS, ids=lambda seed: f"{drawn.recipe_of(seed)}-{seed}")
def test_figures_and_the_repaired_model_are_those_of_the_runtime(seed):
    case = drawn.case_of(seed)
    assert case, "the toolkit no longer takes this graph: choose another seed"
    drawn.assert_blame_answers(case)


def test_graphs_have_forty_operators_and_meet_every_toolkit():
    operators = {node.op_type for seed in SEEDS for node in drawn.graph(seed)[0].graph.node}
    assert len(operators) >= 40
    assert operators >= {"If", "Loop", "Split", "Shape", "Constant", "Greater"}
    assert set(map(drawn.recipe_of, SEEDS)) == set(drawn.RECIPES)
