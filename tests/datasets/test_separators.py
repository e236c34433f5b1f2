"""What joins the values of a feature is found from the whole table."""

import random

from reading import splits_of
from zoo_datasets import Table, TableFields

GENRES = ["action", "comedy", "drama", "horror", "western"]


def test_a_table_that_begins_with_single_values_is_split_at_its_separator(tmp_path):
    draw = random.Random(0)
    cells = [";".join(draw.sample(GENRES, count)) for count in (1, 2) for _ in range(6000)]
    rows = (f"{cell},{draw.random():.4f},{draw.choice('ab')}\n" for cell in cells)
    (tmp_path / "train.csv").write_text("".join(["genres,share,label\n", *rows]))
    train = splits_of(Table, tmp_path / "train.csv").whole_train
    fields = TableFields.learn(train.chunks(), train.dataset, min_count=1, buckets=0, scratch=tmp_path)
    assert (fields.categories, fields.slots) == ([GENRES], [2])
