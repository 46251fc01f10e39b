import pytest

from lamina.errors import InputError
from lamina.study.schema.train import Train
from lamina.training import weightings
from lamina.training.weightings import layer_weights, weights_at


@pytest.mark.parametrize(
    ("settings", "proportions"),
    [
        ({}, [1, 2, 3, 4]),
        ({"weighting": "uniform"}, [1, 1, 1, 1]),
        ({"weighting": "power"}, [1, 4, 9, 16]),
        ({"weighting": "power", "steepness": 3}, [1, 8, 27, 64]),
        ({"weighting": "exponential"}, [1, 2, 4, 8]),
        ({"weighting": "exponential", "steepness": 0.5}, [8, 4, 2, 1]),
        ({"weighting": "exponential", "steepness": 1e200}, [0, 0, 0, 1]),
        ({"weighting": [0, 1, 0, 3]}, [0, 1, 0, 3]),
    ],
)
def test_weights_have_their_proportions_and_sum_to_one(settings, proportions):
    expected = [part / sum(proportions) for part in proportions]
    assert layer_weights(Train(objective="aligned", **settings), 4) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("settings", "inner"),
    [
        ({}, [0.4] * 4),
        ({"objective": "alternating"}, [0, 0.4, 0, 0.4]),
        ({"last_share": 0.25}, [0.3] * 4),
        ({"ramp": "up"}, [0.1, 0.2, 0.3, 0.4]),
        ({"ramp": "down", "last_share": 0.5}, [0.2, 0.15, 0.1, 0.05]),
    ],
)
def test_what_the_inner_layers_give_up_goes_to_the_last(settings, inner):
    train = Train(**{"objective": "aligned"} | settings)
    for step, weight in enumerate(inner):
        assert weights_at(step, 4, [0.4, 0.6], train) == pytest.approx([weight, 1 - weight])


@pytest.mark.parametrize("given", [[0.5, 0.5], [1, 1, 1], [-1, 1, 1], [float("nan"), 0, 1], None, "abc", [[1], 0, 0]])
def test_a_function_that_gives_no_distribution_over_layers_is_refused(monkeypatch, given):
    monkeypatch.setattr(weightings, "linear", lambda depth: given)
    with pytest.raises(InputError, match="it must give 3 numbers"):
        layer_weights(Train(objective="aligned"), 3)


def test_a_list_of_another_length_than_the_model_is_refused():
    with pytest.raises(InputError, match="lists 2 weights, and the model has 3 layers"):
        layer_weights(Train(objective="aligned", weighting=[1, 1]), 3)
