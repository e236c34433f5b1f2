import gzip
from pathlib import Path

import numpy as np
import pytest

from helpers import criteo_line, write_mindrecord
from zoo_core import MissingLabels, UserError
from zoo_datasets.tabular import Clicks, Features, counting
from zoo_datasets.tabular.categories import canonical


def opened(path, **options):
    files = [Path(path)]
    dataset = Clicks(**options | Clicks(**options).recognise(files))
    return dataset, list(dataset.read(files, labels=True))


def learned(blocks, min_count=1, buckets=0):
    return Features.learn(blocks, min_count=min_count, buckets=buckets, scratch=Path())


def written(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return Path(name)


@pytest.mark.parametrize("buckets", [0, 4])
def test_awkward_dense_values_give_finite_features(buckets):
    values = ["-1", "-3", "-1000", "", str(2**31)]
    _, blocks = opened(written("train.txt", *(criteo_line(n % 2, value) for n, value in enumerate(values))))
    features = learned(blocks, buckets=buckets)
    ids, numbers = features.encode(blocks[0], features.vocab_size)
    assert ids.shape == (5, 39) and ids.min() >= 0 and ids.max() < features.vocab_size
    if buckets:
        assert ids[3, 0] == 0 and ids[2, 0] < ids[0, 0] < ids[4, 0]
    else:
        np.testing.assert_allclose(numbers[:, 0], np.array([-1, -3, -1000, 0, 2**31]) / 2**31)


def test_ids_are_laid_out_as_published_and_rare_or_new_categories_are_unknown():
    rows = [criteo_line(n % 2, "1", category) for n, category in enumerate(["0000000a", "0000000a", "0000000b"])]
    dataset, blocks = opened(written("train.txt", *rows))
    features = learned(blocks, min_count=2)
    assert features.vocab_size == 39 + 26
    assert features.encode(blocks[0], 0)[0].tolist() == [[*range(13), *range(39, 65)]] * 2 + [list(range(39))]
    (new,) = dataset.parse_inputs([criteo_line(None, "1", "ffffffff")])
    assert features.encode(new, 0)[0].tolist() == [list(range(39))]


def test_counts_are_exact_across_spills_to_disk(monkeypatch):
    monkeypatch.setattr(counting, "_MOST_IN_MEMORY", 1)
    with counting.CategoryCounter(Path()) as counter:
        for block in (["a", "b"], ["c", "a "], ["b", "a"]):
            counter.add([canonical(block)])
        assert counter.totals(1, 2) == [({"a": 3, "b": 2, "c": 1}, False)]
        monkeypatch.setattr(counting, "_MOST_RARE", 1)
        assert counter.totals(1, 3) == [({"a": 3, "b": 2}, True)]


def test_the_columns_of_an_own_table_are_recognised():
    path = written(
        "a.csv", "ID;Price;Zip code;City;Bought", "1;1,5;10115;Berlin;0", "2;;20095;Hamburg;1", "3;7;1;Ulm;1"
    )
    dataset, (block,) = opened(path)
    assert (dataset.label, dataset.numeric, dataset.ignore) == ("bought", ("price",), ("id",))
    np.testing.assert_array_equal(block.numbers[:, 0], [1.5, np.nan, 7])
    assert block.categories[0].tolist() == ["10115", "Berlin"] and block.labels.tolist() == [0, 1, 1]


def test_two_possible_labels_are_an_error_that_an_option_settles():
    path = written("a.csv", "member,bought,age", "0,1,30", "1,0,40")
    with pytest.raises(UserError, match=r"member or bought.*data\.label"):
        opened(path)
    assert opened(path, label="Bought")[1][0].labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [(criteo_line(2, "1"), "0 or 1"), (criteo_line(1, "inf"), "finite"), (criteo_line(1, "1")[:-9], "39 fields")],
    ids=["label", "number", "width"],
)
def test_a_bad_row_gives_its_file_and_line(bad, cause):
    with pytest.raises(UserError, match=rf"train\.txt, line 6: .*{cause}"):
        opened(written("train.txt", *[criteo_line(n % 2, "1") for n in range(5)], bad))


def test_modelzoo_records_hold_many_rows_each():
    ids = np.arange(2 * 39, dtype=np.int32)
    record = {"feat_ids": ids, "feat_vals": np.ones(78, np.float32), "label": np.array([0, 1], np.float32)}
    _, blocks = opened(write_mindrecord(Path("train.mindrecord").absolute(), [record, record]))
    features = learned(blocks)
    assert (features.rows, features.fields, features.vocab_size) == (4, 39, 78)
    with pytest.raises(UserError, match=r"record 1 .* ids from 0 to 77"):
        features.encode(blocks[0], 50)


@pytest.mark.real_data
def test_criteo_reads_alike_in_its_raw_and_its_csv_form(data):
    dataset, (raw,) = opened(data / "criteo" / "train.txt.gz")
    assert (len(raw), raw.labels.sum()) == (10_000, 2182)
    assert (raw.numbers < 0).any(axis=1).sum() == 975
    _, (table,) = opened(next(data.glob("criteo/train.tiny.csv*")))
    np.testing.assert_array_equal(table.numbers, raw.numbers[:1999])
    assert table.categories.tolist() == raw.categories[:1999].tolist()

    test = data / "criteo" / "test.txt.gz"
    (unlabelled,) = dataset.read([test], labels=False)
    begin_empty = sum(line.startswith(b"\t") for line in gzip.decompress(test.read_bytes()).split(b"\n"))
    assert np.isnan(unlabelled.numbers[:, 0]).sum() == begin_empty == 4370
    with pytest.raises(MissingLabels):
        list(dataset.read([test], labels=True))
