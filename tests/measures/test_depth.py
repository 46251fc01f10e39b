import numpy as np
import pytest

from lamina.measures.depth import effective_depth, relative_depth, saturation


def test_a_sample_saturates_only_once_its_prediction_stays():
    by_sample = [[1, 1, 1, 1], [1, 2, 1, 1], [2, 2, 2, 1], [3, 1, 1, 1], [0, 0, 0, 0]]
    assert saturation(np.array(by_sample).T).tolist() == [0.4, 0.2, 0.2, 0.2]


@pytest.mark.parametrize(("epsilon", "depth"), [(0.1, 2), (0.3, 1), (0.01, 4)])
def test_effective_depth_is_the_first_layer_that_is_good_enough_or_else_the_last(epsilon, depth):
    assert effective_depth(np.array([0.7, 0.9, 0.8, 0.95]), epsilon) == depth


def test_a_layer_exactly_at_the_tolerance_counts():
    assert relative_depth(np.array([10, 56, 57]) / 100, 0.01) == 2
