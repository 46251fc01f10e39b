import os
import subprocess
import sys

import numpy as np
import pytest

import lamina
from lamina.measures import MeasureWarning, compare, profile

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).normal(size=(2, 60, 3))


def test_importing_lamina_loads_no_numpy_and_a_similarity_loads_no_torch():
    script = (
        "import sys, lamina; assert 'numpy' not in sys.modules;"
        "lamina.similarity([[[0.0], [1.0], [3.0]]]); assert not {'torch', 'pyarrow', 'scipy'} & set(sys.modules)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_arrays_lists_tensors_and_paths_give_the_same_matrix(cache):
    import torch

    whole = np.round(4 * X)
    tensor, stored = torch.tensor(whole, requires_grad=True), cache(whole)
    forms = [list(whole), whole.astype(int), whole.tolist(), np.asfortranarray(whole), whole.astype(">f4")]
    forms += [tensor, list(tensor), tensor.bfloat16(), tensor.half(), stored, stored.path, str(stored.path.parent)]
    for name in ("cka", "cosine", "cka_minibatch"):
        for form in forms:
            np.testing.assert_allclose(
                lamina.similarity(form, measure=name), lamina.similarity(whole, measure=name), atol=1e-6
            )


def test_dir_shows_the_functions():
    assert {"capture", "plot", "similarity", "variability"} <= set(dir(lamina))


def test_dicts_tokens_and_maps_give_the_matrix_of_their_pooled_layers():
    rng = np.random.default_rng(0)
    tokens, maps = rng.normal(size=(200, 5, 3)), rng.normal(size=(200, 3, 2, 4))
    maps[..., 0, 0] += 3 * tokens[:, 1]
    for pooling, rows in (
        ("mean", [tokens.mean(1), maps.mean((2, 3))]),
        ("flatten", [tokens.reshape(200, -1), maps.reshape(200, -1)]),
    ):
        result = lamina.similarity({"text": tokens, "image": maps}, measure="cka_debiased", pooling=pooling)
        np.testing.assert_allclose(result, lamina.similarity(rows, measure="cka_debiased"))
    np.testing.assert_allclose(lamina.similarity({7: X[0], 0: X[1]}, layers=[0, 7]), lamina.similarity(X[::-1]))


def test_a_result_acts_as_a_plain_array():
    result = lamina.similarity(X)
    assert (type(result.mean()), type(1 - result), repr(result)[:6]) == (np.float64, np.ndarray, "array(")


def test_a_plot_names_the_layers_of_each_kind_of_result():
    def ticks(axis):
        return [label.get_text() for label in axis.get_ticklabels()]

    a, b = {"stem": X[0], "$x_$": X[1]}, {4: X[0], 0: X[1], 9: X[0] ** 2}
    figure = lamina.plot(result := lamina.similarity(a, b))
    assert (ticks(figure.axes[0].yaxis), ticks(figure.axes[0].xaxis)) == (list(a), ["4", "0", "9"])
    np.testing.assert_array_equal(figure.axes[0].images[0].get_array(), result)
    assert figure._repr_png_().startswith(b"\x89PNG")
    with pytest.warns(MeasureWarning, match="too few"):
        curves = lamina.plot(scores := lamina.layer_scores(a, np.arange(60) % 2)).axes
    assert [(axes.get_ylabel(), ticks(axes.xaxis)) for axes in curves] == [(name, list(a)) for name in scores]
    assert ticks(lamina.plot(result[:, ::-1]).axes[0].xaxis) == ["1", "2", "3"]
    with pytest.raises(ValueError, match="plot takes the result of a measure"):
        lamina.plot(X)


def test_a_cache_s_embedding_is_left_out_unless_asked_for(network, cache):
    layers = network(3)
    path, expected = cache(layers, first=0).path, lamina.similarity(layers)
    np.testing.assert_allclose(lamina.similarity(path), expected[1:, 1:], atol=1e-6)
    np.testing.assert_allclose(lamina.similarity(path, layers=[2, 0]), expected[::-2, ::-2], atol=1e-6)
    np.testing.assert_allclose(lamina.similarity(layers, layers=[3, 1]), expected[::-2, ::-2])


def test_one_layer_needs_no_list(cache):
    a, b = (np.array([[1.0, 0], [-1, 0]]), np.array([[1.0, 1], [-1, -1]]))
    for first, second in (([b, a], [b, b]), (cache(np.array([b, a]), first=1).path, [b, b])):
        np.testing.assert_allclose(lamina.similarity(first, second, "cosine", layers=2), [[0.5**0.5]], atol=1e-6)


def test_a_user_s_function_gets_ordered_pairs_and_cannot_spoil_the_features():
    def difference(x, y):
        x -= y
        return x.sum()

    features = X.copy()
    sums = X.sum(axis=(1, 2))
    np.testing.assert_allclose(lamina.similarity(features, measure=difference), sums[:, None] - sums, atol=1e-12)
    np.testing.assert_array_equal(features, X)
    assert list(compare(X, None, ["cka", difference])) == ["cka", "difference"]
    np.testing.assert_allclose(profile(X, {"total": np.sum})["total"], sums)


def test_a_user_s_function_may_return_a_tensor():
    import torch

    assert lamina.similarity(X, measure=lambda x, y: torch.tensor(x).max())[1, 0] == X[1].max()


def test_a_warning_points_at_the_caller_s_line():
    with pytest.warns(MeasureWarning, match="layer 1 of a with layer 1 of b: the function returned NaN") as caught:
        lamina.similarity(X[:1], X[1:], lambda x, y: np.nan)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"a": X[0]}, r"got shape \(60, 3\); for a single layer x, pass \[x\]"),
        ({"a": X[None]}, r"if its first axis is the layers, pass list\(x\)"),
        ({"a": [X[None]], "pooling": "last"}, "no last token"),
        ({"a": {"one": X[0]}, "layers": ["on"]}, "did you mean 'one'"),
        ({"b": "cka_debiased"}, 'write similarity\\(a, measure="cka_debiased"'),
        ({"b": np.dot}, "pass a function as `measure=`"),
        ({"a": []}, "no layers"),
        ({"a": [X[0, 0]]}, r"layer 1 must be \[samples, width\]"),
        ({"a": [[[1, 2], [3]]]}, r"layer 1 is not a \[samples, width\] array"),
        ({"a": [X[0], X[1, :9]]}, "layer 1 has 60, layer 2 has 9"),
        ({"a": X * 1j}, "real numbers"),
        ({"a": np.ma.masked_greater(X, 1)}, "masked"),
        ({"a": X * 1e200}, "rescale"),
        ({"a": X[:, :1]}, "at least 2 samples"),
        ({"a": X[:, :3], "measure": "cka_debiased"}, "at least 4 samples"),
        ({"a": X[:, :11], "measure": "mutual_knn"}, "at least 12 samples"),
        ({"a": "no/such/cache"}, "no feature cache"),
        ({"b": X[:, :9]}, "a has 60 samples and b has 9"),
        ({"b": X[..., :2], "measure": "cosine"}, "equal widths"),
        ({"measure": "cak"}, "unknown measure 'cak'"),
        ({"measure": ["cka"]}, "one name or function"),
        ({"measure": lambda x, y: x}, "must return one real number"),
        ({"measure": "cka_deconfounded"}, "needs the network's inputs"),
        ({"measure": "cka_deconfounded", "inputs": X[0, :9]}, "inputs has 9"),
        ({"measure": "cka_deconfounded", "inputs": np.ones((60, 2))}, "inputs are constant"),
        ({"layers": [0]}, "there is no layer 0"),
        ({"neighbors": 3}, "did you mean 'neighbours'"),
        ({"batch_size": 3}, "at least 4"),
        ({"memory_gb": 0}, "above 0"),
        ({"variance_kept": 99}, "at most 1"),
        ({"space": "gram"}, "unknown space"),
        ({"device": "abacus"}, "device 'abacus'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        lamina.similarity(**{"a": X, **arguments})


def test_two_functions_of_one_name_are_refused():
    with pytest.raises(ValueError, match="two measures are named '<lambda>'"):
        compare(X, None, [lambda x, y: 0, lambda x, y: 1])
