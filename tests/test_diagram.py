import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gan_zoo import InputError, VennDiagram


@given(st.sets(st.frozensets(st.sampled_from("abcdef"), min_size=1), min_size=1))
def test_mixture_rows_sum_to_one_over_member_regions(regions):
    diagram = VennDiagram(sorted(set().union(*regions)), sorted(map(sorted, regions)))
    assert diagram.mixture.sum(1).tolist() == pytest.approx([1] * len(diagram.sets))
    assert torch.equal(diagram.mixture > 0, diagram.membership)


@pytest.mark.parametrize(
    ("diagram", "membership"),
    [
        (VennDiagram.d1(), [[1, 0, 1], [0, 1, 1]]),
        (VennDiagram.d2(), [[1, 0, 0, 1, 0, 1, 1], [0, 1, 0, 0, 1, 1, 1], [0, 0, 1, 1, 1, 0, 1]]),
        (VennDiagram.d3(), [[1, 1, 1], [0, 1, 1], [0, 0, 1]]),
    ],
)
def test_mixture_matches_paper_matrices(diagram, membership):
    expected = [[value / sum(row) for value in row] for row in membership]
    assert diagram.mixture.tolist() == expected


def test_region_names_follow_set_order():
    assert VennDiagram(["dogs", "cats"], [["cats", "dogs"]]).region_names == ["dogs+cats"]


@pytest.mark.parametrize(
    ("sets", "regions", "weights", "message"),
    [
        (list("abcdefg"), [list("abcdefg")], None, "1 to 6 sets, got 7"),
        (["a", "a"], [["a"]], None, r"distinct names, got \['a', 'a'\]"),
        (["a+b"], [["a+b"]], None, r"without '\+'"),
        (["a", "b"], [["a"]], None, "Set b has no region"),
        (["a"], [["a"], []], None, r"regions\[1\] must name at least one set"),
        (["a"], [["a"], ["c"]], None, "Unknown set 'c'"),
        (["a", "b"], [["a", "b"], ["b", "a"]], None, "listed twice"),
        (["a", "b"], [["a"], ["b"]], [[0.5, 0.5], [0, 1]], "cannot have weight 0.5 in set a"),
        (["a"], [["a"]], [[0.5]], "sum to 0.5"),
        (["a"], [["a"]], [[1], [1]], "a row for each of 1 sets"),
    ],
)
def test_diagram_rejects_invalid_arguments(sets, regions, weights, message):
    with pytest.raises(InputError, match=message):
        VennDiagram(sets, regions, weights)
