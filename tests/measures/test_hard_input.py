"""Input on which similarity tools have been reported to give a silently wrong number."""

import numpy as np
import pytest

import lamina
from lamina.errors import InputError
from lamina.measures import ArraySource, MeasureWarning, compare, profile
from lamina.registry import LAYER_MEASURES, MEASURES

pytestmark = pytest.mark.filterwarnings("error")

CCAS = ["cca", "svcca", "pwcca"]


def two_pass(x, y):
    """Cosine and CKA from whole arrays in float64."""
    x, y = (z.astype(float) - z.astype(float).mean(axis=0) for z in (x, y))
    norm = np.linalg.norm
    return {
        "cosine": np.mean((x * y).sum(axis=1) / norm(x, axis=1) / norm(y, axis=1)),
        "cka": norm(x.T @ y) ** 2 / norm(x.T @ x) / norm(y.T @ y),
    }


@pytest.mark.parametrize("space", ["feature", "sample"])
@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda x: x + 30, id="plus 30"),
        pytest.param(lambda x: x + np.float32(1000) * (np.arange(16) == 3), id="one column plus 1000"),
        pytest.param(lambda x: x * 1e4, id="times 1e4"),
        pytest.param(lambda x: x * 1e-4, id="times 1e-4"),
        pytest.param(lambda x: x * 1e30, id="times 1e30"),
        pytest.param(lambda x: x * 1e-30, id="times 1e-30"),
        pytest.param(lambda x: x.astype(np.float16), id="float16"),
    ],
)
def test_shifted_scaled_or_half_precision_features_give_the_clean_values(spoil, space, network):
    clean, names = network(3, 600, 16), ["cosine", "cka", "cka_debiased", "cka_minibatch"]
    spoilt = spoil(clean.astype(np.float32))
    assert spoilt.dtype != np.float64
    expected, values = compare(clean, measures=names), compare(spoilt, measures=names, space=space)
    for name in names:
        np.testing.assert_allclose(values[name], expected[name], atol=1e-4, rtol=0, err_msg=name)


@pytest.mark.parametrize("mean", [1e4, 1e6])
@pytest.mark.parametrize("last", [1, 2, 3])
def test_a_large_mean_streamed_in_uneven_chunks_equals_two_passes(mean, last, rng, cache):
    x = rng.normal(size=(2048 + last, 8))
    layers = (np.stack([x, x + rng.normal(size=x.shape)]) + mean).astype(np.float32)
    stored = cache(layers, cuts=[1, 40, 1500, 2048], row_group_bytes=20_000)
    for source in (stored, layers):
        values = compare(source)
        for name, expected in two_pass(*layers).items():
            assert values[name][0, 1] == pytest.approx(expected, abs=1e-6)


def test_few_samples_inflate_biased_cka_with_a_warning_but_not_debiased_cka(rng):
    a, b = rng.normal(size=(2, 1, 64, 768))
    with pytest.warns(MeasureWarning, match=r"64 samples are few for the width \(up to 768\).*0\.92.*cka_debiased"):
        assert lamina.similarity(a, b).item() == pytest.approx(0.92, abs=0.01)
    assert abs(lamina.similarity(a, b, "cka_debiased").item()) < 0.06


@pytest.mark.parametrize("name", CCAS)
def test_cca_refuses_fewer_samples_than_columns_and_warns_of_few_more(name, rng):
    narrow, wide = rng.normal(size=(30, 2)), rng.normal(size=(30, 30))
    with pytest.raises(InputError, match="more samples than columns, but layer 1 of b has 30 columns for 30 samples"):
        lamina.similarity([narrow], [wide], name)
    with pytest.warns(MeasureWarning, match="30 samples are few .* of layer 1 of b"):
        lamina.similarity([narrow], [wide[:, :10]], name)


@pytest.mark.parametrize("name", CCAS)
def test_cca_with_unequal_widths_and_dead_or_repeated_columns_is_symmetric_and_at_most_1(name, network):
    x, y = network(2, 300, 5).astype(np.float32)
    y = np.hstack([y, y[:, :2], np.zeros((300, 1)), np.full((300, 1), 0.1)]).astype(np.float32)
    forward, backward = lamina.similarity([x], [y], name).item(), lamina.similarity([y], [x], name).item()
    assert forward == pytest.approx(backward, abs=1e-9)
    assert 0 < forward < 1
    assert lamina.similarity([y], [y.copy()], name).item() == pytest.approx(1, abs=1e-9)


def test_cca_ignores_dead_repeated_and_rescaled_columns(network):
    x, y = network(2, 300, 5).astype(np.float32)
    padded = np.hstack([y * np.float32([1e-7, 1, 1, 1, 1e3]), y[:, :1] + y[:, 1:2], np.full_like(y, 0.1)])
    assert lamina.similarity([padded], [padded[:, :5]], "cca").item() == pytest.approx(1)
    assert lamina.similarity([x], [padded], "cca") == pytest.approx(lamina.similarity([x], [y], "cca"), abs=1e-6)


def test_caches_with_rows_in_another_order_are_joined_by_sample_id(network, rng, cache):
    inputs, *layers = network(4).astype(np.float32)
    layers, ids, order = np.stack(layers), 7 * rng.permutation(150), rng.permutation(150)
    a, b = cache(layers, ids=ids), cache(layers[:, order], ids=ids[order], row_group_bytes=1000)
    values = compare(a, b, list(MEASURES.entries), inputs=cache([inputs[::-1]], ids=ids[::-1]))
    for name, expected in compare(layers, None, list(MEASURES.entries), inputs=inputs).items():
        np.testing.assert_allclose(values[name], expected, atol=1e-6, err_msg=name)


def test_caches_of_other_rows_are_refused(network, cache):
    layers = network()
    a, even = cache(layers), np.arange(150) % 2 == 0
    with pytest.raises(InputError, match=r"other rows \('test' and 'train'\)"):
        compare(a, cache(layers, rows="train"))
    with pytest.raises(InputError, match="other rows: 1 sample ids of a, such as 0, are not in b"):
        compare(a, cache(layers, ids=np.arange(1, 151)))
    with pytest.raises(InputError, match="other rows"):
        compare(a.where(even), a.where(~even))
    with pytest.raises(InputError, match="a has 150 samples and b has 75"):
        compare(a, a.where(even))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("fault", ["constant", np.nan, np.inf])
@pytest.mark.parametrize("name", [name for name in MEASURES.entries if name != "cosine_raw"])
def test_an_unusable_layer_is_nan_with_a_warning_and_spoils_no_other(name, fault, dtype, network):
    inputs, *layers = network(4, 70).astype(dtype)
    expected = lamina.similarity(layers[::2], measure=name, inputs=inputs)
    if fault == "constant":
        layers[1][:] = np.linspace(0.1, 0.7, 6)
    else:
        layers[1][40, 2] = fault
    with pytest.warns(MeasureWarning, match="layer 2 (is constant|holds values that are not finite)") as caught:
        values = lamina.similarity(layers, measure=name, inputs=inputs)
    assert len(caught) == 1
    assert np.isnan(values[1]).all()
    assert np.isnan(values[:, 1]).all()
    np.testing.assert_allclose(values[::2, ::2], expected, atol=1e-6)


@pytest.mark.parametrize("name", MEASURES.entries)
def test_features_that_are_all_zero_are_nan_with_a_warning(name, rng):
    with pytest.warns(MeasureWarning, match="layer 1"):
        assert np.isnan(lamina.similarity(np.zeros((1, 40, 2)), measure=name, inputs=rng.normal(size=(40, 2)))).all()


def test_the_raw_cosine_of_a_constant_layer_is_defined():
    constant = [np.tile([1.0, 0.0], (5, 1)), np.tile([1.0, 1.0], (5, 1))]
    assert lamina.similarity(constant, measure="cosine_raw")[0, 1] == pytest.approx(0.5**0.5)


@pytest.mark.parametrize("name", LAYER_MEASURES.entries)
def test_one_nan_makes_a_per_layer_measure_nan_with_a_warning(name, network):
    layers = network(4)
    layers[2, 5, 0] = np.nan
    with pytest.warns(MeasureWarning) as caught:
        values = profile(ArraySource.of(layers, range(4)), name)[name]
    assert "layer 2 holds values that are not finite" in str(caught[0].message)
    assert np.isnan(values[2])
    assert np.isfinite(values[1])


def test_a_step_is_never_measured_across_a_missing_layer_or_a_change_of_width(network):
    x = network(4)
    source = ArraySource.of([x[0], x[1], x[2], x[3][:, :3]], [0, 1, 3, 4])
    with pytest.warns(MeasureWarning, match=r"update_size is undefined \(NaN\) for layer 3, layer 4: "):
        assert list(np.isnan(profile(source, "update_size")["update_size"])) == [True, False, True, True]


def test_rows_of_length_zero_are_left_out_of_a_cosine_and_counted(network):
    layers = network(2)
    layers[0, :3] = 0
    with pytest.warns(MeasureWarning, match="leaves out some of 150 rows: 3 at layer 1$"):
        values = lamina.similarity(layers, measure="cosine_raw")
    assert values[0, 1] == pytest.approx(lamina.similarity(layers[:, 3:], measure="cosine_raw")[0, 1])


def test_cosine_is_nan_with_a_warning_only_between_unequal_widths(network):
    x, y, z = network(3)
    with pytest.warns(MeasureWarning, match="unequal width: layer 1 has 6, layer 2 has 4, layer 3 has 6"):
        values = lamina.similarity([x, y[:, :4], z], measure="cosine")
    assert np.isnan(values).tolist() == [[False, True, False], [True, False, True], [False, True, False]]
    assert values[0, 2] == pytest.approx(two_pass(x, z)["cosine"])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["cka_debiased", "cka_minibatch", "cka_rbf"])
def test_a_layer_with_one_distinct_row_is_nan_where_nothing_is_left_to_compare(name, dtype, network):
    layers = network(2).astype(dtype)
    layers[1, 1:] = layers[1, 1]
    with pytest.warns(MeasureWarning) as caught:
        values = lamina.similarity(layers, measure=name, batch_size=32)
    assert str(caught[0].message).startswith(f"{name} is undefined (NaN) for layer 2: ")
    assert np.isnan(values).tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize("name", ["cka_deconfounded", "rsa_deconfounded"])
def test_a_layer_that_the_inputs_explain_entirely_is_nan_when_deconfounded(name, network):
    inputs, layer = network(2).astype(np.float32)
    with pytest.warns(MeasureWarning, match="for layer 1: the inputs explain all"):
        assert np.isnan(lamina.similarity([3 * inputs, layer], measure=name, inputs=inputs)[0, 1])


def test_a_few_huge_rows_are_reported_and_can_be_left_out(rng, cache):
    position = np.tile(np.arange(255), 8)
    last = rng.normal(size=(len(position), 16))
    inner = last + 0.5 * rng.normal(size=last.shape)
    inner[position == 0, 0] += 300
    stored = cache([inner, last])
    with pytest.warns(MeasureWarning, match=r"a few of the 2040 rows hold most of the variance \(5 at layer 1\)"):
        spoilt = compare(stored)
    assert spoilt["cka"][0, 1] < 0.1 < 0.8 < spoilt["cosine"][0, 1]
    kept = position > 0
    assert compare(stored.where(kept))["cka"][0, 1] == pytest.approx(two_pass(inner[kept], last[kept])["cka"], abs=1e-6)
