"""Questions, annotations and pairs as tools write them, and the columns that a trained model reads."""

import csv
import json
from pathlib import Path

import pytest

from helpers import write_json_lines
from reading import examples_in, recognised, to_predict, to_score
from zoo_core import UserError
from zoo_datasets import LabelledText, ParallelText, PlainText, SentencePairs
from zoo_text import FineTuning

PLACES = ("Old Town", "Elm Street", "North Quay", "Kings Road", "Mill Lane")


def table(rows, name="rows.csv"):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return Path(name)


def lines(rows, name="rows.jsonl"):
    return write_json_lines(Path(name), rows)


def entities(examples):
    return [example.text[start:end] for example in examples for start, end, _ in example.label]


# Questions.


def questions(answer):
    return table(
        [
            {
                "question": f"Where is mill {n}?",
                "context": f"A well-known national mill of {1700 + n} stands on {PLACES[n % 5]}.",
                "answer": answer(n, PLACES[n % 5]),
            }
            for n in range(60)
        ]
    )


@pytest.mark.parametrize("mark", ["No answer", "CANNOTANSWER", "NA", "No", "无答案", "<none>"])
def test_an_answer_that_recurs_outside_its_contexts_means_none(mark):
    found = examples_in(LabelledText, questions(lambda n, place: place if n % 3 else mark))
    assert [[answer.text for answer in each.label] for each in found] == [
        [PLACES[n % 5]] * bool(n % 3) for n in range(60)
    ]


def test_several_recurring_answers_are_asked_about():
    file = questions(lambda n, place: {0: "yes", 1: "unknown"}.get(n % 6, place))
    with pytest.raises(UserError, match=r"line 2: .* like that: 20\..*data.skip_bad=true.*data.unanswerable"):
        examples_in(LabelledText, file)
    found = examples_in(LabelledText, file, unanswerable=("Unknown",), skip_bad=True)
    assert (len(found), sum(not each.label for each in found)) == (50, 10)


@pytest.mark.parametrize("respell", [str.lower, str.upper, lambda place: place.replace(" ", "  ")])
def test_answers_are_found_in_any_case(respell):
    found = examples_in(LabelledText, questions(lambda n, place: respell(place)))
    assert [each.label for each in found] == [((PLACES[n % 5], 45),) for n in range(60)]


@pytest.mark.parametrize("every", [12, 3])
def test_answers_that_stand_nowhere_are_counted_and_can_be_left_out(every, capsys):
    file = questions(lambda n, place: place if n % every else f"near house {n}")
    with pytest.raises(UserError, match=rf"like that: {60 // every}\..*data.skip_bad=true"):
        examples_in(LabelledText, file)
    assert len(examples_in(LabelledText, file, skip_bad=True)) == 60 - 60 // every
    assert f"Left out {60 // every} questions" in capsys.readouterr().err


# Offsets.


def marked(text, name, units, /, **more):
    count = len if units == "characters" else lambda part: len(part.encode("utf-16-le")) // 2
    start = count(text[: text.index(name)])
    return {"text": text, "label": [{"start": start, "end": start + count(name), "label": "PER", **more}]}


@pytest.mark.parametrize("units", ["characters", "utf-16"])
@pytest.mark.parametrize("before", ["😀😀 ", "𝐇𝐢 🇳🇴, ", "ok 👍 so "])
def test_offsets_count_in_the_units_that_give_whole_words(units, before):
    rows = [marked(f"{before * (n % 4 == 0)}Alexandra travelled on day {n}", "Alexandra", units) for n in range(40)]
    assert entities(examples_in(LabelledText, lines(rows))) == ["Alexandra"] * 40
    without = recognised(LabelledText, lines(rows[1:4], "plain.jsonl"))
    assert entities(to_score(without, lines(rows))) == ["Alexandra"] * 40


@pytest.mark.parametrize("units", ["characters", "utf-16"])
def test_without_spaces_only_a_mention_or_the_user_tells_the_units(units):
    file = lines([marked(f"😀昨天张三今天去了北京{n}", "张三", units) for n in range(20)])
    with pytest.raises(UserError, match=r"data.span_units=utf-16.*data.span_units=characters"):
        examples_in(LabelledText, file)
    assert entities(examples_in(LabelledText, file, span_units=units)) == ["张三"] * 20
    file = lines([marked(f"😀昨天张三今天去了北京{n}", "张三", units, text="张三") for n in range(20)])
    assert entities(examples_in(LabelledText, file)) == ["张三"] * 20


def test_entities_inside_words_are_asked_about():
    rows = [
        marked(f"Two Germans met in Rome, on day {n}", "Rome" if n % 3 else "German", "characters") for n in range(30)
    ]
    with pytest.raises(UserError, match=r"10 of 30 entities .* 'German'.*data.span_ends=exclusive"):
        examples_in(LabelledText, lines(rows))
    assert entities(examples_in(LabelledText, lines(rows), span_ends="exclusive")) == ["German", "Rome", "Rome"] * 10


# Annotation tools.


@pytest.mark.parametrize("label", [[[0, 3, "PER"]], ["joy", "pride"]])
@pytest.mark.parametrize("done", [range(20), range(40, 60)])
def test_a_long_run_of_texts_with_no_mark_is_asked_about(label, done):
    def export(done):
        return lines([{"text": f"Ada sings {n}", "label": label * (n in done), "Comments": []} for n in range(60)])

    with pytest.raises(UserError, match=r"the 40 texts.*data.unannotated=skip.*data.unannotated=keep"):
        examples_in(LabelledText, export(done))
    assert len(examples_in(LabelledText, export(done), unannotated="skip")) == 20
    assert len(examples_in(LabelledText, export(done), unannotated="keep")) == 60
    assert len(examples_in(LabelledText, export(range(0, 60, 15)))) == 60


def test_prodigys_rejected_annotations_are_left_out_and_counted(capsys):
    answers = ["accept", "reject", "accept", "ignore"]
    file = lines([{"text": f"Ada sings {n}", "spans": [[0, 3, "PER"]], "answer": a} for n, a in enumerate(answers)])
    assert [each.text for each in examples_in(LabelledText, file)] == ["Ada sings 0", "Ada sings 2"]
    assert "left out 2 rows" in capsys.readouterr().err
    assert len(examples_in(LabelledText, file, annotations="all")) == 4
    assert len(to_predict(recognised(LabelledText, file), file)) == 4


def test_fasttext_in_quotes():
    texts = ["plain", "one, two", 'a "word"', "two\nlines"] * 3
    with (file := Path("all.txt")).open("w", newline="") as out:
        csv.writer(out).writerows([f"__label__c{n % 2} {text} "] for n, text in enumerate(texts))
    found = [(each.text, each.label) for each in examples_in(LabelledText, file)]
    assert found == [(text, f"c{n % 2}") for n, text in enumerate(texts)]


def task(data, **values):
    result = [{"from_name": name, "value": value} for name, value in values.items()]
    return {"id": 1, "data": data, "annotations": [{"result": result}] * bool(values)}


def export(items):
    Path("export.json").write_text(json.dumps(items))
    return Path("export.json")


@pytest.mark.parametrize(("imported", "control"), [("label", "mood"), ("class", "label"), ("label", "label")])
def test_label_studios_annotations_beat_imported_labels(imported, control):
    data = [{"text": f"review number {n}", imported: f"old {n % 2}"} for n in range(9)]
    tasks = [task(data[n], **{control: {"choices": ["xy"[n % 2]]}}) for n in range(8)]
    found = examples_in(LabelledText, export([*tasks, task(data[8])]), unlabelled="skip")
    assert "".join(each.label for each in found) == "xy" * 4
    short = [data[n] | {"id": n, control: "xy"[n % 2], "annotation_id": n} for n in range(8)]
    assert "".join(each.label for each in examples_in(LabelledText, export(short))) == "xy" * 4


def test_where_json_min_hides_what_was_imported_zoo_asks():
    items = [{"id": n, "text": f"a b {n}", "label": "old", "mood": "xy"[n % 2], "annotation_id": n} for n in range(4)]
    with pytest.raises(UserError, match=r"could be label or mood.*data.label"):
        examples_in(LabelledText, export(items))
    assert "".join(each.label for each in examples_in(LabelledText, export(items), label="mood")) == "xyxy"


def test_label_studio_spells_a_line_break_in_a_mention():
    region = {"start": 3, "end": 13, "text": "Anna\\nSmith", "labels": ["PER"]}
    file = export([task({"text": "by Anna\nSmith today"}, label=region)])
    assert entities(examples_in(LabelledText, file)) == ["Anna\nSmith"]


def test_annotators_in_json_min_must_agree():
    items = [{"text": f"a b {n // 2}", "id": n // 2, "mood": "xy"[n // 2 % 2], "annotation_id": n} for n in range(8)]
    assert "".join(each.label for each in examples_in(LabelledText, export(items))) == "xyxy"
    items[3]["mood"] = "x"
    with pytest.raises(UserError, match="item 3: its 2 annotations differ"):
        examples_in(LabelledText, export(items))
    assert len(examples_in(LabelledText, export(items), annotations="all")) == 8


def test_label_studios_csv_export():
    def rows(*annotators, **imported):
        return table(
            [
                {"annotation_id": 2 * n + k, "annotator": k, "id": n, **dict.fromkeys(imported, "ba"[n % 2])}
                | {"lead_time": n / 7, "mood": labels[n % 2], "text": f"a fine film {n}"}
                for n in range(20)
                for k, labels in enumerate(annotators)
            ]
        )

    assert [each.label for each in examples_in(LabelledText, rows("ab", "ab"))] == list("ab" * 10)
    with pytest.raises(UserError, match=r"line 4: its 2 annotations differ \(task 1\)"):
        examples_in(LabelledText, rows("ab", "aa"))
    with pytest.raises(UserError, match=r"label or mood.*data.label=NAME"):
        examples_in(LabelledText, rows("ab", label=True))
    assert examples_in(LabelledText, "rows.csv", label="mood")[0].label == "a"


def test_offsets_that_count_a_windows_line_end_once_are_asked_about():
    def rows(start):
        plain = [{"text": f"so David sang {n}", "label": [[3, 8, "PER"]]} for n in range(40)]
        return lines([*plain, {"text": "hi\r\nso David sang", "label": [[start, start + 5, "PER"]]}])

    with pytest.raises(UserError, match="Windows line end"):
        examples_in(LabelledText, rows(6))
    assert set(entities(examples_in(LabelledText, rows(7)))) == {"David"}


def test_fasttext_in_quotes_with_its_labels_last():
    Path("a.txt").write_text('"well, yes __label__a"\nno __label__b\n' * 3)
    assert [(each.text, each.label) for each in examples_in(LabelledText, "a.txt")][:2] == [
        ("well, yes", "a"),
        ("no", "b"),
    ]


@pytest.mark.parametrize(("context", "spelling"), [("story", "{}"), ("context", "{}!"), ("text", '"{}"')])
def test_questions_with_other_names_and_marks_around_their_answers(context, spelling):
    rows = [
        {"question": f"Where is mill {n}?", context: f"Mill {n} is on {place} now", "answer": spelling.format(place)}
        for n, place in enumerate(PLACES * 6)
    ]
    assert [each.label[0].text for each in examples_in(LabelledText, table(rows))] == list(PLACES * 6)


def test_mostly_free_answers_are_still_answers_and_the_remedy_names_the_mark():
    file = questions(lambda n, place: "N/A" if n < 2 else f"far off {n}" if n % 3 else place)
    with pytest.raises(UserError, match=r"data.skip_bad=true.*data.unanswerable=N/A\.$"):
        examples_in(LabelledText, file)
    assert len(examples_in(LabelledText, file, skip_bad=True, unanswerable=("N/A",))) == 2 + 19


# Pairs.


@pytest.mark.parametrize(
    ("name", "scores"),
    [("label", {"entailment": 1, "neutral": 0.5, "contradiction": 0}), ("same", {"Yes": 1, "No": 0})],
)
def test_pairs_with_named_classes_get_a_remedy_that_scores_them(name, scores):
    file = table([{"text1": f"a man walks {n}", "text2": "he moves on", name: c} for n, c in enumerate([*scores] * 6)])
    with pytest.raises(UserError) as error:
        examples_in(SentencePairs, file)
    rules = tuple(str(error.value).split("rename_labels=")[1].split("'")[0].split(","))
    found = examples_in(SentencePairs, file, label=name, rename_labels=rules)
    assert [each.label for each in found] == [*scores.values()] * 6


@pytest.mark.parametrize("wrap", [str, lambda text: {"docid": 7, "text": text}])
def test_lists_of_passages_under_other_names(wrap):
    row = {"positive_passages": [wrap("it is here")], "negative_passages": [wrap("pears ripen early")]}
    found = examples_in(SentencePairs, lines([{"query": f"q {n}", **row, "neg_scores": [0.1]} for n in range(3)]))
    assert (found[0].texts, found[0].choices) == (("q 0", "it is here"), ("pears ripen early",))


@pytest.mark.parametrize(("first", "second", "classes"), [("premise", "hypothesis", 2), ("sentence1", "sentence2", 3)])
def test_numbered_classes_of_inference_are_no_scores(first, second, classes):
    file = table([{first: f"a man walks {n}", second: f"he moves {n}", "label": n % classes} for n in range(12)])
    with pytest.raises(UserError, match=r"data.label=label.*data.rename_labels=") as error:
        examples_in(SentencePairs, file)
    rules = tuple(str(error.value).split("rename_labels=")[1].rstrip("'.").split(","))
    scores = [each.label for each in examples_in(SentencePairs, file, rename_labels=rules)]
    assert (scores[0], scores[classes - 1]) == (1, 0)
    assert [each.label for each in examples_in(SentencePairs, file, label="label")][:2] == [0, 1]


@pytest.mark.parametrize("save", [lines, table])
def test_each_of_a_list_of_matches_is_a_pair(save):
    rows = [{"query": f"q {n}", "pos": [f"p {n}", "also"][: 1 + n % 2], "neg": ["no", "never"]} for n in range(2)]
    found = [(each.text, each.second, each.choices) for each in examples_in(SentencePairs, save(rows))]
    assert found == [(*pair, ("no", "never")) for pair in (("q 0", "p 0"), ("q 1", "p 1"), ("q 1", "also"))]


# Columns that hold no texts.


@pytest.mark.parametrize("cell", [lambda n: n / 2, lambda n: "" if n % 3 else "fine"])
def test_a_column_with_hardly_a_text_must_be_named(cell):
    file = table([{"text": cell(n), "body": f"a fine film {n}", "label": "xy"[n % 2]} for n in range(30)])
    with pytest.raises(UserError, match=r"most texts in 'text' are .*data.text=text"):
        examples_in(LabelledText, file)
    assert examples_in(LabelledText, file, text="body")[0].text == "a fine film 0"
    assert examples_in(LabelledText, file, text="text")[0].text == str(cell(0))


@pytest.mark.parametrize(("target", "cause"), [("a dog runs {}", "equal their sources"), ("{}", "are numbers")])
def test_pairs_that_are_no_translations_must_be_named(target, cause):
    for suffix, line in (("en", "a dog runs {}"), ("de", target)):
        Path(f"train.{suffix}").write_text("".join(f"{line.format(n)}\n" for n in range(20)))
    with pytest.raises(UserError, match=rf"targets {cause}.*data.source=en --set data.target=de"):
        examples_in(ParallelText, "train.en")
    assert len(examples_in(ParallelText, "train.en", source="en", target="de")) == 20


# The columns of a trained model.

MODELS = [LabelledText(text="message"), PlainText(text="message"), ParallelText(source="message", target="de")]


@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("name", ["Customer 1", "The Old Mill Company"])
def test_a_missing_column_is_an_error(model, name):
    rows = [{"customer": name, "id": 1}] * 3
    for read in (lambda: to_predict(model, lines(rows)), lambda: list(model.parse_inputs([{"customer": name}]))):
        with pytest.raises(UserError, match=r"customer.* reads 'message'.*--set data.(text|source)=NAME"):
            read()
    assert len(to_predict(model, lines([{"customer": name}] * 3))) == 3
    assert len(list(model.parse_inputs([{"customer": name, "Message": "Hello"}, {"text": "Hello"}]))) == 2


@pytest.mark.parametrize("text", ["It broke after two days", "手机用了两天屏幕就坏了真的很让人失望"])
def test_sentences_beside_an_id_are_the_text(text):
    assert to_predict(LabelledText(text="message"), lines([{"id": 1, "review": text}]))[0].text == text


@pytest.mark.parametrize("name", ["Customer 1", "The Old Mill Company"])
def test_an_imported_model_takes_no_key_of_any_name(name):
    with pytest.raises(UserError, match="Rename them to text"):
        list(LabelledText().parse_inputs([{"customer": name}]))
    assert [each.text for each in LabelledText().parse_inputs([{"text": name}, {"query": name}])] == [name] * 2


def test_a_usual_name_stands_in_only_where_nothing_else_could():
    with pytest.raises(UserError, match="reads 'title'"):
        to_predict(
            LabelledText(text="title"), lines([{"headline": "a mill burns down", "text": "It burned all night"}])
        )


@pytest.mark.parametrize(
    "names", [("query", "passage"), ("question", "context"), ("query", "text"), ("text_a", "text_b"), ("1", "2")]
)
@pytest.mark.parametrize("kind", [LabelledText, SentencePairs])
def test_an_imported_model_takes_usual_names_in_their_order(kind, names):
    texts = "where is the mill", "The mill stands by the river."
    for step in (1, -1):
        row = dict(list(zip(names, texts, strict=True))[::step])
        assert [each.texts for each in (*kind().parse_inputs([row]), *to_predict(kind(), lines([row])))] == [texts] * 2


def test_an_imported_model_asks_about_two_texts_with_other_names():
    file = lines([{"hit": "The mill stands by the river.", "search": "where is the mill"}])
    with pytest.raises(UserError, match=r"--set data.text=NAME --set data.second=NAME"):
        to_predict(LabelledText(), file)
    assert to_predict(LabelledText(text="search", second="hit"), file)[0].text == "where is the mill"


def test_a_run_of_the_first_format_reads_annotations_as_it_did():
    rows = [
        {"text": f"😀好好张三去了北京{n}", "spans": [[3, 5, "PER"]] * (n < 20), "answer": ("accept", "reject")[n % 2]}
        for n in range(60)
    ]
    options = {"data.task": "tagging", "data.text": "text", "data.label": "spans", "data.span_ends": "exclusive"}
    FineTuning.migrate(1, options, Path())
    stored = LabelledText(**{key.removeprefix("data."): value for key, value in options.items()})
    found = to_score(stored, lines(rows))
    assert (len(found), entities(found)) == (60, ["张三"] * 20)
