"""Seeded checks of what each measure must, and must not, be blind to."""

from itertools import permutations

import numpy as np
import pytest

import lamina
from lamina.measures import ArraySource, compare, profile
from lamina.registry import LAYER_MEASURES, MEASURES

ALL = list(MEASURES.entries)
COSINES = ["cosine", "cosine_raw"]

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=range(3))
def case(request, network):
    inputs, *layers = network(5, 90, 5, seed=request.param)
    return inputs, np.stack(layers[:2]), np.stack(layers[2:]), np.random.default_rng(request.param)


def rotation(rng, width=5):
    return np.linalg.qr(rng.normal(size=(width, width))).Q


def changed(before, after):
    return {name for name in before if not np.allclose(before[name], after[name], atol=1e-7, rtol=0, equal_nan=True)}


def changed_by(change, case):
    inputs, a, b, _ = case
    return changed(compare(a, b, ALL, inputs=inputs), compare(a, change(b), ALL, inputs=inputs))


def test_scaling_a_layer_changes_no_measure(case):
    assert changed_by(lambda b: 37.5 * b, case) == set()


def test_shifting_a_layer_changes_only_the_raw_cosine(case):
    assert changed_by(lambda b: b + 10 * case[-1].normal(size=5), case) == {"cosine_raw"}


def test_rotating_a_layer_changes_only_the_cosines_and_the_weights_of_pwcca(case):
    assert changed_by(lambda b: b @ rotation(case[-1]), case) == {*COSINES, "pwcca"}


def test_reordering_columns_changes_only_the_cosines(case):
    assert changed_by(lambda b: b[..., ::-1], case) == set(COSINES)


def test_an_invertible_map_changes_every_measure_but_cca(case):
    assert changed_by(lambda b: b @ rotation(case[-1]) * np.geomspace(1, 30, 5), case) == set(ALL) - {"cca"}


def test_rotating_both_layers_alike_keeps_the_cosines(case):
    _, a, b, rng = case
    q = rotation(rng)
    assert changed(compare(a, b, COSINES), compare(a @ q, b @ q, COSINES)) == set()


def test_reordering_the_samples_changes_no_measure(case):
    inputs, a, b, rng = case
    order = rng.permutation(len(inputs))
    after = compare(a[:, order], b[:, order], ALL, inputs=inputs[order])
    assert changed(compare(a, b, ALL, inputs=inputs), after) == set()


def test_swapping_the_networks_transposes_every_measure(case):
    inputs, a, b, _ = case
    swapped = {name: values.T for name, values in compare(b, a, ALL, inputs=inputs).items()}
    assert changed(compare(a, b, ALL, inputs=inputs), swapped) == set()


def test_every_measure_scores_a_copy_1_and_nothing_higher(case):
    inputs, a, _, _ = case
    for name, values in compare(a, a.copy(), ALL, inputs=inputs).items():
        np.testing.assert_allclose(values.diagonal(), 1, atol=1e-9, err_msg=name)
        assert values.max() <= 1
        assert values[0, 1] < 0.999


def test_measures_asked_for_together_equal_those_asked_for_alone(case):
    inputs, a, b, _ = case
    alone = {name: lamina.similarity(a, b, name, inputs=inputs) for name in ALL}
    assert changed(compare(a, b, ALL, inputs=inputs), alone) == set()


@pytest.mark.parametrize("name", ["cka", "cka_rbf", "procrustes"])
def test_the_angle_of_a_measure_obeys_the_triangle_inequality(name, case):
    angles = np.arccos(lamina.similarity([*case[1], *case[2]], measure=name))
    assert all(angles[i, k] <= angles[i, j] + angles[j, k] for i, j, k in permutations(range(4), 3))


def profiled(layers):
    return profile(ArraySource.of(layers, range(len(layers))))


def test_scaling_and_rotating_all_layers_alike_changes_no_per_layer_measure(case):
    layers = np.concatenate(case[1:3])
    before = profiled(layers)
    assert set(before) == set(LAYER_MEASURES.entries)
    assert changed(before, profiled(0.03 * layers @ rotation(case[-1]))) == set()


def test_shifting_all_layers_alike_changes_only_the_per_layer_measures_that_see_the_origin(case):
    layers = np.concatenate(case[1:3])
    seeing = {"block_influence", "angular_distance", "update_size", "matrix_entropy_raw"}
    assert changed(profiled(layers), profiled(layers + 3)) == seeing


def test_features_on_a_straight_line_are_at_distance_0_from_it(case):
    first, last = case[1]
    layers = [first + share * (last - first) for share in (0, 0.1, 0.7, 1)]
    np.testing.assert_allclose(profiled(layers)["line_distance"], 0, atol=1e-12)


def test_k_equal_directions_have_an_effective_rank_of_k(rng):
    basis = np.linalg.qr(rng.normal(size=(9, 4))).Q.T
    values = profile([np.vstack([basis, -basis] * 3)], ["effective_rank", "matrix_entropy"])
    assert values["effective_rank"].item() == pytest.approx(4)
    assert values["matrix_entropy"].item() == pytest.approx(np.log(4))


@pytest.mark.parametrize("name", ["cka", "rsa"])
def test_deconfounding_removes_the_similarity_that_shared_inputs_cause(name, rng):
    inputs, noise_a, noise_b = rng.normal(size=(3, 300, 8))
    a, b = np.hstack([inputs, 0.6 * noise_a]), np.hstack([inputs, 0.6 * noise_b])
    values = compare([a], [b], [name, f"{name}_deconfounded"], inputs=inputs)
    assert values[name].item() > 0.8
    assert abs(values[f"{name}_deconfounded"].item()) < 0.1


def test_tied_neighbours_do_not_make_unrelated_layers_agree(rng):
    a, b = rng.integers(0, 2, (2, 400, 1))
    assert lamina.similarity([a], [b], "mutual_knn", neighbours=5).item() == pytest.approx(0.5, abs=0.02)


def test_minibatch_cka_is_near_the_exact_value_on_rows_sorted_by_class(rng):
    classes = 3 * np.repeat(rng.normal(size=(8, 6)), 128, axis=0)
    values = compare(classes + rng.normal(size=(2, 1024, 6)), measures=["cka_minibatch", "cka_debiased"], batch_size=64)
    assert values["cka_minibatch"][0, 1] == pytest.approx(values["cka_debiased"][0, 1], abs=0.01)
