"""Every measure against its textbook form in float64, which shares no code or algebra with the engine."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes, subspace_angles
from scipy.spatial.distance import pdist, squareform
from scipy.stats import entropy, spearmanr

import lamina
from lamina.measures import ArraySource, MeasureWarning, Options, compare, profile
from lamina.measures.statistics.minibatches import minibatches
from lamina.registry import LAYER_MEASURES, MEASURES

pytestmark = pytest.mark.filterwarnings("error")

SAMPLES, BATCH = 150, 32
norm = np.linalg.norm


def centre(x):
    return x - x.mean(axis=0)


def cosines(x, y):
    return np.array([u @ v / norm(u) / norm(v) for u, v in zip(x, y, strict=True)])


def hsic(k, m):
    h = np.eye(len(k)) - 1 / len(k)
    return np.trace(k @ h @ m @ h)


def unbiased_hsic(k, m):
    n, k, m = len(k), k - np.diag(np.diag(k)), m - np.diag(np.diag(m))
    return (np.trace(k @ m) + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 * (k @ m).sum() / (n - 2)) / (n * (n - 3))


def alignment(estimate, k, m):
    return estimate(k, m) / np.sqrt(estimate(k, k) * estimate(m, m))


def batched_hsic(k, m):
    return np.mean(
        [unbiased_hsic(k[np.ix_(b, b)], m[np.ix_(b, b)]) for b in minibatches(len(k), Options(batch_size=BATCH))]
    )


def rbf(x):
    squares = squareform(pdist(x, "sqeuclidean"))
    return np.exp(-squares / (2 * 0.5**2 * np.median(squares)))


def cca(x, y):
    return np.cos(subspace_angles(centre(x), centre(y))).mean()


def leading(x):
    u, s, _ = np.linalg.svd(centre(x), full_matrices=False)
    return u[:, : np.argmax(np.cumsum(s**2) >= 0.99 * np.sum(s**2)) + 1]


def pwcca(x, y):
    qx, qy = np.linalg.qr(centre(x)).Q, np.linalg.qr(centre(y)).Q
    u, rho, _ = np.linalg.svd(qx.T @ qy, full_matrices=False)
    return np.average(rho, weights=np.abs((qx @ u).T @ centre(x)).sum(axis=1))


def procrustes(x, y):
    width = max(x.shape[1], y.shape[1])
    x, y = (np.pad(centre(z) / norm(centre(z)), [(0, 0), (0, width - z.shape[1])]) for z in (x, y))
    return 1 - norm(x @ orthogonal_procrustes(x, y)[0] - y) ** 2 / 2


def mutual_knn(x, y):
    near_x, near_y = (np.argsort(squareform(pdist(z)))[:, 1:11] for z in (x, y))
    return np.mean([len(set(u) & set(v)) / 10 for u, v in zip(near_x, near_y, strict=True)])


def gram_residual(x, inputs):
    k, k0 = centre(x) @ centre(x).T, centre(inputs) @ centre(inputs).T
    return k - k0 * np.linalg.lstsq(k0.reshape(-1, 1), k.reshape(-1))[0]


def distance_residual(x, inputs):
    return pdist(x) - np.polyval(np.polyfit(pdist(inputs), pdist(x), 1), pdist(inputs))


PAIR_DEFINITIONS = {
    "cosine": lambda x, y, _: cosines(centre(x), centre(y)).mean(),
    "cosine_raw": lambda x, y, _: cosines(x, y).mean(),
    "cka": lambda x, y, _: alignment(hsic, x @ x.T, y @ y.T),
    "cka_debiased": lambda x, y, _: alignment(unbiased_hsic, x @ x.T, y @ y.T),
    "cka_minibatch": lambda x, y, _: alignment(batched_hsic, x @ x.T, y @ y.T),
    "cka_rbf": lambda x, y, _: alignment(hsic, rbf(x), rbf(y)),
    "cca": lambda x, y, _: cca(x, y),
    "svcca": lambda x, y, _: cca(leading(x), leading(y)),
    "pwcca": lambda x, y, _: (pwcca(x, y) + pwcca(y, x)) / 2,
    "procrustes": lambda x, y, _: procrustes(x, y),
    "rsa": lambda x, y, _: spearmanr(pdist(x), pdist(y)).statistic,
    "mutual_knn": lambda x, y, _: mutual_knn(x, y),
    "cka_deconfounded": lambda x, y, z: alignment(hsic, gram_residual(x, z), gram_residual(y, z)),
    "rsa_deconfounded": lambda x, y, z: spearmanr(distance_residual(x, z), distance_residual(y, z)).statistic,
}


def line_distance(first, here, last):
    residuals = [np.linalg.lstsq(d[:, None], o)[1][0] for d, o in zip(last - first, here - first, strict=True)]
    return np.mean(np.sqrt(residuals) / norm(last - first, axis=1))


LAYER_DEFINITIONS = {
    "block_influence": lambda h, i: 1 - cosines(h[i - 1], h[i]).mean(),
    "angular_distance": lambda h, i: np.arccos(cosines(h[i - 1], h[i])).mean() / np.pi,
    "update_size": lambda h, i: np.mean(norm(h[i] - h[i - 1], axis=1) / norm(h[i - 1], axis=1)),
    "line_distance": lambda h, i: line_distance(h[0], h[i], h[-1]),
    "matrix_entropy": lambda h, i: entropy(np.linalg.svdvals(centre(h[i])) ** 2),
    "matrix_entropy_raw": lambda h, i: entropy(np.linalg.svdvals(h[i]) ** 2),
    "effective_rank": lambda h, i: np.exp(entropy(np.linalg.svdvals(centre(h[i])))),
}


def defined(name, a, b, inputs=None):
    return np.array([[PAIR_DEFINITIONS[name](x.astype(float), y.astype(float), inputs) for y in b] for x in a])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 2e-6)])
@pytest.mark.parametrize("name", MEASURES.entries)
def test_a_measure_within_one_network_equals_its_definition(name, dtype, tolerance, network):
    inputs, *layers = network(4, SAMPLES).astype(dtype)
    values = lamina.similarity(layers, measure=name, inputs=inputs, batch_size=BATCH)
    np.testing.assert_allclose(values, defined(name, layers, layers, inputs.astype(float)), atol=tolerance, rtol=0)


@pytest.mark.parametrize("name", [name for name in MEASURES.entries if not name.startswith("cosine")])
def test_a_measure_across_architectures_equals_its_definition(name, network, rng):
    inputs, *a = network(3, SAMPLES)
    b = [np.tanh(a[-1] @ rng.normal(size=(6, width))) for width in (3, 9, 6)]
    values = lamina.similarity(a, b, name, inputs=inputs, batch_size=BATCH)
    np.testing.assert_allclose(values, defined(name, a, b, inputs), atol=1e-9, rtol=0)


@pytest.mark.parametrize("space", ["feature", "sample"])
@pytest.mark.parametrize("name", ["cka", "cka_debiased"])
def test_linear_cka_equals_its_definition_in_both_spaces_over_many_chunks(name, space, network):
    layers = network(3, SAMPLES)
    values = compare(layers, measures=name, space=space, memory_gb=2e-5)[name]
    np.testing.assert_allclose(values, defined(name, layers, layers), atol=1e-12, rtol=0)


@pytest.mark.parametrize(("samples", "width"), [(150, 6), (25, 40)])
@pytest.mark.parametrize("name", LAYER_MEASURES.entries)
def test_a_per_layer_measure_equals_its_definition(name, samples, width, network):
    layers = network(4, samples, width).astype(np.float32)
    capped = samples <= width and ("entropy" in name or "rank" in name)
    with pytest.warns(MeasureWarning, match="capped by the number of samples") if capped else nullcontext():
        values = profile(ArraySource.of(layers, range(4)), [name])[name]
    expected = [LAYER_DEFINITIONS[name](layers.astype(float), i) for i in (1, 2, 3)]
    np.testing.assert_allclose(values[1:], expected, atol=1e-9, rtol=0)


@pytest.mark.parametrize(("name", "published"), [("cka", 0.55761), ("cka_debiased", 0.51346), ("cka_rbf", 0.65483)])
def test_the_values_in_kornblith_et_al_s_notebook_come_out(name, published):
    legacy = np.random.RandomState(1337)
    x = legacy.randn(100, 10)
    y = legacy.randn(100, 10) + x
    assert lamina.similarity([x], [y], name).item() == pytest.approx(published, abs=5e-6)


@pytest.mark.parametrize("space", ["feature", "sample"])
@pytest.mark.parametrize("name", ["cka_debiased", "cka_minibatch"])
@pytest.mark.parametrize("factor", [30, 1e3, 1e4])
def test_debiased_cka_survives_the_cancellation_that_one_huge_row_causes(name, space, factor, network):
    layers = network(2, SAMPLES).astype(np.float32)
    layers[:, 7] *= factor
    with pytest.warns(MeasureWarning, match="hold most of the variance"):
        values = lamina.similarity(layers, measure=name, space=space, batch_size=BATCH)
    np.testing.assert_allclose(values, defined(name, layers, layers), atol=1e-5, rtol=0)


def test_rsa_gives_equal_distances_equal_ranks(rng):
    x = rng.integers(0, 2, (80, 5)).astype(float)
    y = np.hstack([x[:, :3], rng.integers(0, 2, (80, 2))])
    assert lamina.similarity([x], [y], "rsa").item() == pytest.approx(PAIR_DEFINITIONS["rsa"](x, y, None), abs=1e-12)


def test_unshuffled_minibatches_are_consecutive_rows(network):
    x, y = network(2, SAMPLES)

    def thirds(k, m):
        return sum(unbiased_hsic(k[i : i + 50, i : i + 50], m[i : i + 50, i : i + 50]) for i in (0, 50, 100))

    value = lamina.similarity([x], [y], "cka_minibatch", batch_size=50, shuffle=False).item()
    assert value == pytest.approx(alignment(thirds, x @ x.T, y @ y.T), abs=1e-12)


def test_minibatches_hold_every_row_once_and_none_is_short():
    batches = minibatches(259, Options(batch_size=64))
    assert sorted(np.concatenate(batches)) == list(range(259))
    assert min(map(len, batches)) >= 64
