"""Files in the shapes that users bring, each of which is easy to misread."""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import zoo_core
from reading import examples_in, recognised, splits_of, to_predict, to_score
from zoo_core import Labels, UserError
from zoo_datasets import Clicks, Images, LabelledText, ParallelText, Table


def entities(examples):
    return [(example.text, [span[:2] for span in example.label]) for example in examples]


def classes(examples):
    return Counter(Labels.key(example.label) for example in examples)


@pytest.mark.parametrize(
    "name",
    [
        "numbered.txt", "comments.conll", "number-word-two-tags.tsv", "no-prefix.txt", "doccano.jsonl",
        "label-studio.json", "tokens-and-tags.jsonl", "trailing-space.jsonl", "language-prefix.txt",
    ],
)  # fmt: skip
def test_every_layout_of_tags_gives_the_same_sentences_and_entities(inputs, name):
    clean, found = (examples_in(LabelledText, inputs / "tagging" / file) for file in ("clean.txt", name))
    assert len(clean) == 100 and sum(len(example.label) for example in clean) == 200
    assert entities(found) == entities(clean)
    assert [span.label[:3] for example in found for span in example.label] == [
        s.label for example in clean for s in example.label
    ]


def test_options_choose_the_columns_of_words_and_tags(inputs):
    clean = examples_in(LabelledText, inputs / "tagging/clean.txt")
    assert entities(examples_in(LabelledText, inputs / "tagging/numbered.txt", text="2")) == entities(clean)
    assert examples_in(LabelledText, inputs / "tagging/numbered.txt", text="1")[0].text.startswith("1 2 3")
    inner = examples_in(LabelledText, inputs / "tagging/number-word-two-tags.tsv", label="4")
    assert len(inner) == 100 and entities(inner) != entities(clean)


def test_inclusive_ends_are_recognised(inputs, capsys):
    mended = examples_in(LabelledText, inputs / "tagging/inclusive-end.jsonl")
    assert entities(mended) == entities(examples_in(LabelledText, inputs / "tagging/clean.txt"))
    assert "Warning" not in capsys.readouterr().err


def test_bare_tags_a_last_mark_and_initials(inputs):
    bare = examples_in(LabelledText, inputs / "tagging/bare-bio.tsv")
    assert len(bare) == 100 and list(Counter(span.label for example in bare for span in example.label).values()) == [
        100
    ]
    assert len(examples_in(LabelledText, inputs / "tagging/last-line-bom.txt")) == 21
    first = examples_in(LabelledText, inputs / "tagging/initials.txt")[0]
    assert [first.text[start:end] for start, end in first.words[:2]] == ["J.", "Keller"]


def test_other_files_do_not_take_the_encoding_of_a_run(zoo):
    """UTF-8 that is read as cp1252 gives no error, and other categories."""
    table = "shop,label\n" + "café,yes\nbar,no\n" * 10
    Path("old.csv").write_bytes(table.encode("cp1252"))
    Path("new.csv").write_bytes(table.encode())
    options = {"data.encoding": "cp1252", "train.mode": "pynative", "train.steps": 1}
    zoo_core.train("tabular", data="old.csv", out="run", options=options)
    assert zoo("predict", "run", "--data", "new.csv", "--keep", "shop", "--json").json[0]["shop"] == "café"
    refused = zoo("predict", "run", "--data", "old.csv")
    assert refused.status == 2 and "old.csv, line 2" in refused.err and "data.encoding=NAME" in refused.err
    named = zoo("predict", "run", "--data", "old.csv", "--keep", "shop", "--json", "--set", "data.encoding=cp1252")
    assert named.json[0]["shop"] == "café"
    assert zoo("eval", "run").status == 0


def test_a_label_is_never_an_input(inputs):
    file = inputs / "text/label-called-answer.csv"
    for found in (recognised(LabelledText, file, label="answer"), recognised(LabelledText, file)):
        assert (found.text, found.second, found.label) == ("question", "passage", "answer")
    with pytest.raises(UserError, match="both name the column 'answer'"):
        recognised(LabelledText, file, label="answer", text="question", second="answer")


@pytest.mark.parametrize(
    ("name", "remedy", "options", "rows"),
    [
        ("several-ids.tsv", "data.task=multi-label", {"task": "multi-label"}, 100),
        ("blank-labels.csv", "data.unlabelled=skip", {"unlabelled": "skip"}, 95),
        ("gbk.csv", "data.encoding=NAME", {"encoding": "gbk"}, 100),
    ],
)
def test_an_error_names_the_option_that_settles_it(inputs, name, remedy, options, rows):
    with pytest.raises(UserError, match=remedy):
        examples_in(LabelledText, inputs / "text" / name)
    found = examples_in(LabelledText, inputs / "text" / name, **options)
    assert len(found) == rows
    assert name != "several-ids.tsv" or found[0].label == ("0", "17")


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("thousands-as-labels.csv", [20] * 5),
        ("long-chinese-labels.txt", [20] * 3),
        ("doccano.jsonl", [50, 50]),
        ("fasttext.txt", [50, 50]),
        ("time-stamps.csv", [50, 50]),
        ("class-folders", [8, 8]),
    ],
)
def test_labelled_texts_have_their_classes(inputs, name, counts):
    found = examples_in(LabelledText, inputs / "text" / name)
    assert list(classes(found).values()) == counts
    assert all(example.second is None and "__label__" not in example.text for example in found)


def test_a_time_stamp_is_no_text_and_class_folders_have_their_splits(inputs):
    assert recognised(LabelledText, inputs / "text/time-stamps.csv").text == "6"
    assert len(list(splits_of(LabelledText, inputs / "text/class-folders").scored[0])) == 8


def test_minus_one_is_the_mark_for_no_label(inputs):
    train = splits_of(LabelledText, inputs / "text/minus-one").train
    with pytest.raises(UserError, match=r"'-1'.*data\.unlabelled=skip"):
        train.dataset.learn_classes((example.label for example in train), train.origin)
    splits = splits_of(LabelledText, inputs / "text/minus-one", unlabelled="skip")
    assert (len(list(splits.train)), len(list(splits.scored[0])), len(classes(splits.train))) == (76, 18, 3)
    hidden = splits_of(LabelledText, inputs / "text/hidden-test-labels")
    assert (len(list(hidden.train)), hidden.scored[0].part, len(list(hidden.scored[0]))) == (72, "held out", 8)


def test_minus_one_that_is_kept_as_a_class_is_not_said_to_be_skipped(inputs, capsys):
    splits = splits_of(LabelledText, inputs / "text/minus-one", unlabelled="skip", rename_labels=("-1->-1",))
    assert "-1" in classes(splits.train)
    assert "read as no label" not in capsys.readouterr().err


@pytest.mark.end_to_end
def test_each_row_of_a_file_gets_one_prediction(inputs, tiny_run):
    model = zoo_core.load(tiny_run("bert-glue").run)
    for name in ("empty-row.csv", "unknown-header.csv"):
        assert [answer["row"] for answer in model.predict(data=inputs / "predict" / name)] == [1, 2, 3]
    answers = model.predict(data=inputs / "predict/empty-cell.csv")
    assert [(answer["row"], answer["id"]) for answer in answers] == [(1, "11"), (2, "12"), (3, "13")]
    Path("clicks.csv").write_text("price,visits,device,product\n9,1,phone,books\n,,,\n5,,tablet,games\n")
    assert len(zoo_core.load(tiny_run("deepfm-criteo").run).predict(data="clicks.csv")) == 3


def test_words_without_tags_are_sentences_to_a_tagger(inputs):
    tagger = recognised(LabelledText, inputs / "tagging/clean.txt")
    assert len(to_predict(tagger, inputs / "predict/words-only.conll")) == 3


def test_pairs(inputs):
    scored = recognised(ParallelText, inputs / "pairs/score-first.tsv")
    assert (scored.source, scored.target) == ("2", "3")
    pairs = recognised(ParallelText, inputs / "pairs/lone-cr")
    assert len(examples_in(ParallelText, inputs / "pairs/lone-cr")) == 100
    assert len(to_predict(pairs, inputs / "pairs/lone-cr/train.en")) == 100
    marked_up = to_score(pairs, inputs / "pairs/sgml")
    assert len(marked_up) == 10 and not any("<" in pair.source + pair.target for pair in marked_up)
    assert len(to_predict(pairs, inputs / "pairs/sgml/newstest-ende-src.en.sgm")) == 10


@pytest.mark.parametrize("header", ["Original,Translated", "Quelltext,Zieltext"])
def test_a_header_of_unknown_names_is_no_pair(header):
    Path("pairs.csv").write_text(f"{header}\n" + "The dog sees a good book.,Der Hund sieht ein gutes Buch.\n" * 12)
    if header.startswith("Quell"):
        with pytest.raises(UserError, match=r"data\.header=true"):
            examples_in(ParallelText, "pairs.csv")
    assert len(examples_in(ParallelText, "pairs.csv", header=header.startswith("Quell") or None)) == 12


@pytest.mark.parametrize("kind", [Clicks, Table])
def test_tables(inputs, kind):
    with pytest.raises(UserError, match=r"could be retired or contract or churn.*data\.label=NAME"):
        recognised(kind, inputs / "tables/yes-no-label.csv")
    churn = recognised(kind, inputs / "tables/yes-no-label.csv", label="Churn")
    assert churn.ignore == ("customerid",) and "churn" not in churn.input_columns
    assert recognised(kind, inputs / "tables/camel-case-ids.csv").categorical == ("userid", "movieid")
    for name in ("libsvm.txt", "libffm.txt"):
        (block,) = splits_of(kind, inputs / "tables" / name).whole_train.chunks()
        assert block.categories.shape == (200, 2) and block.categories[0].tolist() == ["5817", "6020"]


@pytest.mark.end_to_end
def test_ids_are_learned_and_duplicates_are_counted_on_the_raw_rows(inputs, capsys):
    file = inputs / "tables/camel-case-ids.csv"
    options = {"data.group_repeats": False}
    assert zoo_core.train("deepfm-criteo", data=file, preset="cpu", out="run", options=options).metrics["auc"] > 0.93
    splits = splits_of(Clicks, file, group_repeats=False)
    train, dev = (
        [tuple(row) for block in split.chunks() for row in block.categories] for split in (splits.train, *splits.scored)
    )
    shared = sum(row in set(train) for row in dev)
    assert 0 < shared < len(dev)
    assert f"{shared} of the 300 dev rows also stand in train" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["float-tiff", "8-bit-values-in-16"])
def test_deep_images_keep_their_brightness(inputs, name, capsys):
    clean, deep = (examples_in(Images, inputs / "images" / folder) for folder in ("clean", name))
    means = [[np.mean(example.open()) for example in examples] for examples in (clean, deep)]
    np.testing.assert_allclose(*(np.reshape(values, (2, -1)).mean(1) for values in means), atol=8)
    assert "Warning" not in capsys.readouterr().err
    with pytest.raises(UserError, match="are black"):
        examples_in(Images, inputs / "images" / name, white=65535)


@pytest.mark.parametrize(
    ("name", "each", "scored"),
    [("class-in-file-name", 4, 1), ("doubled", 4, 8), ("tiny-imagenet", 4, 8), ("labels-in-a-table", 10, 2)],
)
def test_images_have_the_classes_that_their_pixels_show(inputs, name, each, scored):
    splits = splits_of(Images, inputs / "images" / name)
    assert classes(splits.whole_train) == {"bright": each, "dark": each}
    assert len(list(splits.scored[0])) == scored
    for example in (*splits.train, *splits.scored[0]):
        assert example.label == ("bright" if np.mean(example.open()) > 128 else "dark")


def test_cifars_pickles_ask_for_the_binary_version():
    Path("cifar-10-batches-py").mkdir()
    for name in ("data_batch_1", "test_batch", "batches.meta"):
        Path("cifar-10-batches-py", name).write_bytes(pickle.dumps({"labels": [0]}, protocol=2))
    with pytest.raises(UserError, match="binary version"):
        examples_in(Images, ".")
