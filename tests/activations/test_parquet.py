import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

from lamina.activations import pages
from lamina.activations.parquet import FeatureCache, FeatureWriter
from lamina.errors import InputError
from lamina.measures import Source

RNG = np.random.default_rng(0)
FEATURES = {layer: RNG.normal(size=(200, width)).astype(np.float32) for layer, width in {0: 3, 2: 8, 10: 5}.items()}
COLUMNS = {"sample_id": 3 * RNG.permutation(200), "label": np.arange(200) % 4}
ONE = {"sample_id": np.array([41])}


def write(path, **settings):
    with FeatureWriter(path, rows="split-1", row_group_bytes=2000, **settings) as writer:
        for rows in np.split(np.arange(200), [1, 1, 70, 198]):
            writer.write({k: v[rows] for k, v in COLUMNS.items()}, {k: v[rows] for k, v in FEATURES.items()})
    return FeatureCache(path)


def write_batches(path, *batches, **settings):
    with FeatureWriter(path, rows="split-1", **settings) as writer:
        for columns, features in batches:
            writer.write(columns, features)


@pytest.fixture
def cache(tmp_path):
    return write(tmp_path / "cache")


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_what_was_written_comes_back_here_and_in_polars(precision, tmp_path):
    cache = write(tmp_path, precision=precision)
    frame = pl.read_parquet(tmp_path / "features.parquet")
    assert isinstance(cache, Source)
    assert (cache.layers, cache.widths, cache.samples, cache.rows) == ((0, 2, 10), (3, 8, 5), 200, "split-1")
    assert frame.columns == ["sample_id", "label", "layer_0", "layer_2", "layer_10"]
    for name, values in COLUMNS.items():
        np.testing.assert_array_equal(cache.column(name), values)
    for layer, values in FEATURES.items():
        np.testing.assert_array_equal(cache.read(layer), values.astype(precision))
        np.testing.assert_array_equal(frame[f"layer_{layer}"].to_numpy(), values.astype(precision))


def test_row_groups_are_bounded_and_chunks_follow_them(cache):
    chunks = list(cache.chunks())
    assert [len(chunk[2]) for chunk in chunks] == [2000 // 80] * 8
    np.testing.assert_array_equal(np.concatenate([chunk[2] for chunk in chunks]), FEATURES[2])


@pytest.mark.parametrize(
    "rows", [slice(20, 131), slice(0, 0), slice(None, None, -3), [199, 0, 0, 77], [1, 2, 4, 5, 26], [0, 1, 23, 24]]
)
def test_any_rows_can_be_read(rows, cache):
    np.testing.assert_array_equal(cache.read(10, rows), FEATURES[10][rows])


def test_views_on_rows_and_layers_compose(cache):
    view = cache.where(COLUMNS["label"] > 0).select([10, 0])
    view = view.where(view.column("sample_id") < 100)
    kept = (COLUMNS["label"] > 0) & (COLUMNS["sample_id"] < 100)
    assert (view.layers, view.widths, view.samples) == ((10, 0), (5, 3), kept.sum())
    np.testing.assert_array_equal(np.concatenate([chunk[0] for chunk in view.chunks()]), FEATURES[0][kept])
    np.testing.assert_array_equal(view.row_ids().ids, COLUMNS["sample_id"][kept])
    assert (cache.layers, cache.samples) == ((0, 2, 10), 200)


def test_the_stored_mean_is_of_the_stored_values_and_never_stands_for_a_subset(tmp_path):
    cache = write(tmp_path, precision="float16")
    np.testing.assert_allclose(cache.summary(2).mean, FEATURES[2].astype(np.float16).mean(axis=0, dtype=float))
    assert cache.where(COLUMNS["label"] > 0).summary(2) is None


def test_a_full_size_row_group_is_one_page_that_is_read_without_decoding(tmp_path):
    features = RNG.normal(size=(1024, 1200)).astype(np.float32)
    write_batches(tmp_path, ({"sample_id": np.arange(1024)}, {1: features}))
    path = tmp_path / "features.parquet"
    with path.open("rb", buffering=0) as file:
        offset = pages.values_offset(file, pq.read_metadata(path).row_group(0).column(1), features.size, 4)
    assert path.read_bytes()[offset : offset + features.nbytes] == features.tobytes()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"compression": "none"},
        {"compression": "none", "use_dictionary": False},
        {"compression": "none", "use_dictionary": False, "max_rows_per_page": 16},
        {"compression": "none", "use_dictionary": False, "data_page_version": "2.0"},
        {"compression": "none", "use_dictionary": False, "write_page_checksum": True},
        {"compression": "none", "use_dictionary": False, "use_byte_stream_split": True},
    ],
)
def test_a_cache_that_arrow_has_cut_and_rewritten_reads_right_and_keeps_no_stale_mean(layout, cache, tmp_path):
    pq.write_table(pq.read_table(cache.path).slice(50), tmp_path / "copy.parquet", row_group_size=64, **layout)
    copy = FeatureCache(tmp_path / "copy.parquet")
    np.testing.assert_array_equal(copy.read(2, slice(3, 140)), FEATURES[2][53:190])
    assert copy.summary(2) is None


def test_a_buffer_that_the_caller_reuses_does_not_change_what_is_stored(tmp_path):
    ids, labels, features = np.array([0]), np.array([5]), np.ones((1, 2), np.float32)
    with FeatureWriter(tmp_path, rows="split-1") as writer:
        for _ in range(2):
            writer.write({"sample_id": ids, "label": labels}, {1: features})
            for buffer in (ids, labels, features):
                buffer += 1
    assert pl.read_parquet(writer.path).rows() == [(0, 5, [1, 1]), (1, 6, [2, 2])]


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        ([(ONE, {3: [[7e4]]})], "layer 3 has the value 70000 at sample 41, which overflows float16; store .* float32"),
        ([(ONE, {3: [[np.nan]]})], "layer 3 has the value nan at sample 41, which is not finite"),
        ([(ONE, {3: [[1]]})] * 2, "sample_id 41 was written 2 times"),
        ([(ONE, {3: [[1]]}), (ONE, {3: [[1, 2]]})], "these differ: layer_3"),
        ([(ONE, {3: [[1], [2]]})], r"layer 3 must be \[1, width\]"),
        ([(ONE, {-1: [[1]]})], "numbered from 0"),
        ([(ONE, {})], "at least one layer"),
        ([({}, {3: [[1]]})], "needs a 'sample_id'"),
        ([({"sample_id": [0.5]}, {3: [[1]]})], "integers"),
        ([(ONE | {"label": [1, 2]}, {3: [[1]]})], "column 'label'"),
        ([(ONE | {"layer_1": [1]}, {3: [[1]]})], "kept for features"),
        ([], "no rows"),
    ],
)
def test_a_bad_write_is_refused_and_leaves_the_old_cache_alone(batches, message, cache):
    with pytest.raises(InputError, match=message):
        write_batches(cache.path.parent, *batches, precision="float16")
    assert list(cache.path.parent.iterdir()) == [cache.path]
    np.testing.assert_array_equal(cache.read(0), FEATURES[0])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda cache: cache.select([1]), "no layer 1; the layers are 0, 2, 10"),
        (lambda cache: cache.select([2, 2]), "only once"),
        (lambda cache: cache.where(np.arange(200)), "of bool"),
        (lambda cache: cache.column("labels"), "did you mean 'label'"),
        (lambda cache: cache.read(0, [200]), "from 0 to 199"),
    ],
)
def test_a_bad_read_is_refused(use, message, cache):
    with pytest.raises(InputError, match=message):
        use(cache)


def test_files_that_are_no_cache_of_this_version_are_refused(cache, tmp_path):
    table, path = pq.read_table(cache.path), tmp_path / "other.parquet"
    for metadata, message in [({}, "not a lamina feature cache"), ({"lamina.version": "99"}, "cache format 99")]:
        pq.write_table(table.replace_schema_metadata(metadata), path)
        with pytest.raises(InputError, match=message):
            FeatureCache(path)
    path.write_bytes(cache.path.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a readable Parquet file"):
        FeatureCache(path)


def test_a_cache_that_is_replaced_while_open_is_refused(cache):
    write(cache.path.parent, precision="float16")
    with pytest.raises(InputError, match="has changed since it was opened"):
        cache.read(0)
