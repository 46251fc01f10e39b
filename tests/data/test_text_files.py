"""Text files as people save them give the rows of a clean one, or a message that says what to mend."""

import csv
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.steps.runner import run_step
from tests.data.bench import labels_of, rows_of

TASK = {"task": "text-classification"}
ROWS = [
    ("My card was charged twice, please refund", "billing"),
    ("The café app crashes on start", "technical"),
    ('He said "never again" and left', "complaint"),
    ("Where is my invoice for March?", "billing"),
    ("Cannot log in; the reset fails", "technical"),
    ("Three weeks now without a reply", "complaint"),
]


def table(rows=ROWS, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows([header, *rows] if header else rows)
    return buffer.getvalue()


OBJECTS = [{"text": text, "label": label} for text, label in ROWS]
SAVED = {
    "clean.csv": table(),
    "mark.csv": table().encode("utf-8-sig"),
    "crlf.csv": table(lineterminator="\r\n"),
    "cr.csv": table(lineterminator="\r"),
    "latin-1.csv": table().encode("latin-1"),
    "utf-16.txt": table(delimiter="\t").encode("utf-16"),
    "utf-16-unmarked.csv": table().encode("utf-16-be"),
    "semicolons.csv": table(delimiter=";"),
    "excel-hint.csv": "sep=;\n" + table(delimiter=";"),
    "all-quoted.tsv": table(delimiter="\t", quoting=csv.QUOTE_ALL),
    "quoted.tsv": table(delimiter="\t"),
    "unquoted.tsv": "text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in ROWS),
    "title.csv": "Support tickets\nExported,March\n\n" + table(),
    "blank-rows.csv": table().replace("\n", "\n\n,\n"),
    "no-header.csv": table(header=None),
    "numbered-header.csv": table(header=(0, 1)),
    "header-case.csv": table(header=(" TEXT ", "Label ")),
    "other-names.csv": table(header=("Message", "Queue")),
    "joined.csv": table(ROWS[:3]) + "\ufeff" + table(ROWS[3:]),
    "trailing-delimiter.csv": table(lineterminator=",\n"),
    "index.csv": table([(row, *cells) for row, cells in enumerate(ROWS)], ("", "text", "label")),
    "typed.csv": "label, text\n" + "".join(f"{label}, {table([[text]], None)}" for text, label in ROWS),
    "padded-labels.csv": table([(text, f" {label} ") for text, label in ROWS]),
    "packed.csv.gz": gzip.compress(table().encode()),
    "rows.jsonl": "\r\n\r\n".join(map(json.dumps, OBJECTS)).encode("utf-8-sig"),
    "list.json": json.dumps(OBJECTS, indent=1),
    "wrapped.json": json.dumps({"version": 1, "data": OBJECTS}),
    "fasttext.txt": "".join(f"__label__{label} {text}\n" for text, label in ROWS),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_gives_the_same_rows_however_it_was_saved(bench, name):
    assert rows_of(bench.read(bench.file(name, SAVED[name]), **TASK)) == ROWS


@pytest.mark.parametrize(
    ("name", "notice"),
    [
        ("latin-1.csv", "line 3: the file is read as cp1252, which gives 'café'"),
        ("title.csv", "line 4 is the header, and what is above it is passed over"),
        ("other-names.csv", "line 1 is read as the header"),
        ("joined.csv", "line 5 repeats the header"),
    ],
)
def test_a_guess_or_a_line_passed_over_is_told(bench, name, notice):
    bench.read(bench.file(name, SAVED[name]), **TASK)
    assert bench.said(notice)


def test_a_clean_file_raises_no_notice(bench):
    bench.read(bench.file("a.csv", table()), **TASK)
    assert bench.notices == []


def test_a_tsv_without_quoting_keeps_every_row_and_every_quote(bench):
    rows = [('" It opens here', "1"), ("and goes on", "0"), ('until it closes "', "1"), ('"Whole"', "0")]
    text = "sentence\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows)
    assert len(list(csv.DictReader(io.StringIO(text), delimiter="\t"))) == 2
    assert rows_of(bench.read(bench.file("a.tsv", text), **TASK)) == rows


@pytest.mark.parametrize("delimiter", [",", "\t", ";"])
def test_a_quoted_text_may_span_lines(bench, delimiter):
    rows = [("Dear all,\n\nit broke", "technical"), *ROWS]
    assert rows_of(bench.read(bench.file("a.csv", table(rows, delimiter=delimiter)), **TASK)) == rows


def test_spaces_around_a_text_are_kept(bench):
    assert bench.read(bench.file("a.tsv", "sentence\tlabel\n so good \t1\n"), **TASK).texts() == [" so good "]


def test_a_whole_number_is_one_class_however_it_is_written_and_classes_sort_by_value(bench):
    rows = [("some words in here", label) for label in ("10", "2", "2.0", " 2", "2.000e+00", "-1")]
    summary = bench.read(bench.file("a.csv", table(rows)), also_classes=[-1], **TASK).summary
    assert (summary.classes, summary.class_counts) == (["-1", "2", "10"], [1, 4, 1])


def test_trec_lines_give_the_coarse_class_or_on_request_the_fine_one(bench):
    name = bench.file("a.label", "NUM:dist How far is Zürich ?\nLOC:city Which city , then ?\n".encode("latin-1"))
    assert rows_of(bench.read(name, **TASK)) == [("How far is Zürich ?", "NUM"), ("Which city , then ?", "LOC")]
    assert labels_of(bench.read(name, label="fine_label", **TASK)) == ["NUM:dist", "LOC:city"]


def test_a_first_word_is_a_label_only_on_request(bench):
    name = bench.file("a.txt", "spam win a prize now\nham see you at noon\n")
    with pytest.raises(InputError, match="plain text without labels"):
        bench.read(name, **TASK)
    assert rows_of(bench.read(name, label=0, **TASK)) == [("win a prize now", "spam"), ("see you at noon", "ham")]


def test_columns_go_by_name_in_any_case_or_by_index(bench):
    rows = [("a", text, text.upper(), label) for text, label in ROWS]
    name = bench.file("a.csv", table(rows, ("Source", "First Text", "Second", "Queue")))
    expected = [(text.upper(), text, label) for text, label in ROWS]
    assert rows_of(bench.read(name, text="second", text_pair="first_text", label="queue", **TASK)) == expected
    assert rows_of(bench.read(name, text=2, text_pair=1, label=3, **TASK)) == expected


def test_a_pair_is_inferred_only_if_the_text_is(bench):
    name = bench.file("a.csv", table([(text, text, label) for text, label in ROWS], ("premise", "hypothesis", "label")))
    assert bench.read(name, **TASK).summary.columns["text_pair"] == "'hypothesis'"
    assert not bench.read(name, text="hypothesis", **TASK).has("text_pair")


def test_header_and_encoding_override_what_is_inferred(bench):
    name = bench.file("a.csv", "яблоко,фрукт\nморковь,овощ\nкапуста,овощ\n".encode("cp1251"))
    keys = TASK | {"text": 0, "label": 1}
    assert rows_of(bench.read(name, encoding="koi8-r", header=False, **keys))[0][0] == "ЪАКНЙН"
    with pytest.raises(InputError, match="line 1: this is not utf-8"):
        bench.read(name, encoding="utf-8", **keys)
    with pytest.raises(InputError, match=r"line 1: cannot tell whether this is a header.*set `header`"):
        bench.read(name, encoding="cp1251", **keys)
    assert rows_of(bench.read(name, encoding="cp1251", header=False, **keys))[0] == ("яблоко", "фрукт")
    assert len(bench.read(name, encoding="cp1251", header=True, **keys)) == 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", table() + "one, two,billing\n", "a.csv, line 8: this row has 3 fields, and the file has 2"),
        ("a.csv", table(lineterminator=",\n") + "one, two,billing,\n", "line 8: this row has 4 fields"),
        ("a.csv", "label,text,note\na,one,\nb,two,\nb,three,x\na,four, five,\n", "line 5: this row has 4 fields"),
        ("a.csv", table() + "Total\n", "line 8: this row has 1 field"),
        ("a.csv", table() + '"never closed,billing\n', "line 8: a quote is not closed"),
        ("a.csv", 'text,label\n"one,a\ntwo,b\nthree",a\n', "line 2: a quote opens here and closes on a later line"),
        ("a.tsv", 'text\tlabel\n"one\ta\nbroken\nthree"\ta\nfour\tb\n', "line 2: a quote opens here"),
        ("a.csv", table() + "no label here,\n", "line 8: the label is missing; label the row"),
        ("a.csv", table() + "no label here,#N/A\n", r"line 8: the label is missing \(it is '#N/A'\)"),
        ("a.csv", "text,label\none,0\ntwo,NA\n", r"line 3: the label is missing \(it is 'NA'\)"),
        ("a.csv", table() + ",billing\n", "line 8: the text is missing"),
        ("a.csv", table() + "more words,Billing\n", "line 8: the label 'Billing' may be 'billing'"),
        ("a.csv", "text,label\none,0\ntwo,1\nthree,l\n", "line 4: the label is 'l', and all others are numbers"),
        ("a.csv", "text,label\none,4.5\ntwo,1\n", "line 2: the label 4.5 is not a whole number.*`task: regression`"),
        ("a.csv", "text,label\none,-1\ntwo,-1\n", "no row has a label"),
        ("a.csv", table(header=("What did you think of it?", "Topic")), "line 1: cannot tell whether this is a header"),
        ("a.csv", "text,label\n", "a.csv has no rows"),
        ("a.csv", "index,sentence\n0,one\n1,two\n", "cannot tell which column is the label"),
        ("a.csv", "text,queue,urgent\n" + "some words,a,y\n" * 4, r"set `label` to one of: 1 \(queue\), 2 \(urgent\)"),
        ("a.ods", b"PK\x03\x04\x14\0", "a spreadsheet other than .xlsx; unpack it, or save it as .xlsx or CSV"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1", "is an .xls workbook.*save it as .xlsx"),
        ("a.xlsx", b"PK\x03\x04\x14\0", "is not a readable workbook"),
        ("a.csv", table() + "no label here,NA\n", r"line 8: the label is missing \(it is 'NA'\).*also_classes"),
        ("a.json", json.dumps(OBJECTS)[:-1], "the list is not closed"),
        ("a.jsonl", '{"text": ' + "[" * 100_000, "line 1: this JSON is too deep"),
        ("a.csv.gz", gzip.compress(table().encode())[:-20], "a.csv.gz cannot be read"),
        ("a.jsonl", '{"text": "a", "label": 1}\n{"text": "b"\n{"text": "c"}', "line 2: this is not JSON"),
        ("a.jsonl", '{"text": "a", "label": 1}\n\n{"text": "b"}', "line 3: the label is missing"),
        ("a.jsonl", '{"text": "a \\ud83d", "label": 1}', "line 1: the text has half of a character"),
        ("a.label", "NUM:dist How far ?\nNUM:date When ?\nWho is it ?\n", "line 3: the label is missing"),
    ],
)
def test_a_fault_is_refused_with_its_place_and_cause(bench, name, content, message):
    with pytest.raises(InputError, match=message):
        bench.read(bench.file(name, content), **TASK)


def test_a_misspelt_column_gets_a_suggestion(bench):
    with pytest.raises(InputError, match="`label` is 'lable', and there is no such column; did you mean 'label'"):
        bench.read(bench.file("a.csv", table()), label="lable", **TASK)


def test_held_out_rows_get_the_training_data_s_classes(bench):
    files = {"train": bench.file("a.csv", table()), "test": bench.file("b.csv", table(ROWS[1:2]))}
    test = bench.prepare(files=files, **TASK)["test"]
    assert (test.summary.class_counts, test.column("label").tolist()) == ([0, 0, 1], [2])
    bench.file("b.csv", table([*ROWS, ("some words", "billin")]))
    with pytest.raises(InputError, match=r"b.csv, line 8: the label 'billin' is not in the training data.*'billing'"):
        bench.prepare(files=files, **TASK)


def test_a_pair_in_one_split_and_one_text_in_another_is_refused(bench):
    pairs = table([(text, text, label) for text, label in ROWS], ("sentence1", "sentence2", "label"))
    with pytest.raises(InputError, match=r"`text_pair` is 'sentence2' in .*a.csv.*no column in .*b.csv"):
        bench.prepare(files={"train": bench.file("a.csv", pairs), "test": bench.file("b.csv", table())}, **TASK)


def test_files_of_several_formats_are_joined_in_order_and_a_fault_names_its_own_file(bench):
    pq.write_table(pa.Table.from_pylist(OBJECTS[2:]), bench.folder / "b.parquet")
    names = [bench.file("a.csv", table(ROWS[:2])), "b.parquet"]
    assert rows_of(bench.read(names, **TASK)) == ROWS
    with pytest.raises(InputError, match=r"b.parquet, row 1: the label 'complaint' is not in the training data"):
        bench.prepare(files={"train": "a.csv", "test": names}, **TASK)


def test_texts_may_lie_in_class_folders(bench):
    bench.file("reviews/pos/1.txt", "Loved it.\r\n")
    bench.file("reviews/neg/1.txt", "Dull.")
    assert rows_of(bench.read("reviews", **TASK)) == [("Dull.", "neg"), ("Loved it.", "pos")]


def test_a_folder_that_holds_several_splits_is_refused(bench):
    bench.file("all/train.csv", table())
    bench.file("all/dev.csv", table())
    with pytest.raises(InputError, match=r"holds several splits \(dev.csv, train.csv\)"):
        bench.read("all", **TASK)


@pytest.mark.parametrize("scores", [("4.25", "0.5", "-3"), ("4,25", "0,5", "−3"), ("4,250", "0,500", "-3,000")])
def test_scores_may_have_a_decimal_point_or_a_decimal_comma(bench, scores):
    name = bench.file(
        "a.csv", table([("a", "b", one) for one in scores], ("sentence1", "sentence2", "score"), delimiter=";")
    )
    split = bench.read(name, task="regression")
    assert (split.column("label").tolist(), split.summary.classes) == ([4.25, 0.5, -3.0], [])


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (("900", "1,250"), "line 3: the comma in '1,250' may mark decimals or thousands"),
        (("0.5", "1,5"), "line 3: the comma in '1,5'"),
        (("1", "inf"), "line 3: the label 'inf' is not a plain number"),
        (("1", "NaN"), "line 3: the label is missing"),
    ],
)
def test_a_score_in_doubt_is_refused(bench, scores, message):
    with pytest.raises(InputError, match=message):
        bench.read(bench.file("a.csv", table([("words", one) for one in scores])), task="regression")


def test_a_row_of_totals_is_not_taken_for_a_score(bench):
    with pytest.raises(InputError, match="line 4: 'Total' looks like a sum"):
        bench.read(bench.file("a.csv", table([("one", 1.5), ("two", 2), ("Total", 3.5)])), task="regression")


def test_half_of_a_pair_is_told(bench):
    bench.read(bench.file("a.csv", table(header=("hypothesis", "label"))), **TASK)
    assert bench.said("the text is read from 'hypothesis'")


def test_running_text_is_kept_whole_but_for_its_line_endings(bench):
    text = ' \n = Title = \n\n"One,\tline\x0c\u2028 still.\nNo final break'
    split = bench.read(bench.file("a.raw", text.replace("\n", "\r\n")), task="language-modelling", limit={"test": 1})
    assert ("".join(split.texts()), split.summary.windows, split.has("label")) == (text, 1, False)


def test_files_and_documents_of_a_corpus_never_run_together(bench):
    names = [bench.file("a.txt", "one"), bench.file("b.jsonl", '{"text": "two"}\n{"text": "three\\n"}')]
    assert bench.read(names, task="language-modelling").texts() == ["one\n", "two\n", "three\n"]


def test_a_label_that_is_inferred_from_its_values_is_told_and_must_be_the_training_file_s(bench):
    train = table([(text, row % 2, row // 3) for row, (text, _) in enumerate(ROWS)], ("text", "verified", "label"))
    test = bench.file("test.csv", table([(text, row % 2) for row, (text, _) in enumerate(ROWS)], ("text", "verified")))
    bench.read(test, **TASK)
    assert bench.said("the label is read from 'verified'")
    with pytest.raises(InputError, match=r"`label` is 'label' in .*train.csv.*'verified' in .*test.csv"):
        bench.prepare(files={"train": bench.file("train.csv", train), "test": test}, **TASK)


def test_a_list_of_one_label_is_that_label_and_a_longer_one_is_refused(bench):
    rows = [{"text": text, "label": [label], "source": "web"} for text, label in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), bench.folder / "a.parquet")
    for name in ("a.parquet", bench.file("a.json", json.dumps(rows))):
        assert rows_of(bench.read(name, **TASK)) == ROWS
    rows[2]["label"].append("billing")
    with pytest.raises(InputError, match=r"item 3: the label .* is not one plain value"):
        bench.read(bench.file("a.json", json.dumps(rows)), **TASK)


@pytest.mark.parametrize("name", ["review_id", "reviewId", "Review ID"])
def test_ids_are_never_taken_for_scores(bench, name):
    rows = [(1000 + 7 * row, text) for row, (text, _) in enumerate(ROWS)]
    with pytest.raises(InputError, match="cannot tell which column is the label"):
        bench.read(bench.file("a.csv", table(rows, (name, "text"))), task="regression")


@pytest.mark.parametrize(
    "labels", [[0, 1, 2] * 3 + [-1], [0, 1] * 9 + [-1], [1, 2, -1], [0, 4, 4, -1], ["yes", "no", "no", -1]]
)
def test_minus_one_is_refused_where_it_may_mark_a_missing_label_unless_it_is_declared(bench, labels):
    name = bench.file("a.csv", table([("some words", label) for label in labels]))
    with pytest.raises(InputError, match=rf'line {len(labels) + 1}: the label is missing.*also_classes: \["-1"\]'):
        bench.read(name, **TASK)
    assert labels_of(bench.read(name, also_classes=[-1], **TASK)) == list(map(str, labels))
    assert bench.ids(files={"test": name}, also_classes=[-1], **TASK) == bench.ids(files={"test": name}, **TASK)


@pytest.mark.parametrize("labels", [[-1, 0, 1] * 3, [-1, 1] * 3, [-2, -1, 0, 1, 2]])
def test_minus_one_is_a_class_on_a_scale_around_zero(bench, labels):
    split = bench.read(bench.file("a.csv", table([("some words", label) for label in labels])), **TASK)
    assert (labels_of(split), bench.notices) == (list(map(str, labels)), [])


@pytest.mark.parametrize("odd", ["null", "N/A", "nan", "None"])
def test_a_class_with_the_name_of_a_missing_label_is_read_where_it_is_declared(bench, odd):
    rows = [*ROWS, ("nothing to do here", odd)]
    name = bench.file("a.csv", table(rows))
    with pytest.raises(InputError, match="line 8: the label is missing"):
        bench.read(name, **TASK)
    for number, (text, label) in enumerate(rows):
        bench.file(f"folders/{label.replace('/', '')}/{number}.txt", text)
    if "/" not in odd:
        assert rows_of(bench.prepare(files={"train": "folders", "test": name}, **TASK)["test"]) == rows
    assert rows_of(bench.read(name, also_classes=[odd], **TASK)) == rows


def test_a_class_may_be_called_null_where_the_model_says_so(lab, bench):
    bench.file("model/config.json", json.dumps({"model_type": "bert", "id2label": {"0": "null", "1": "bug"}}))
    data = {"files": {"test": bench.file("a.csv", table([("all is well", "null"), ("it broke", "bug")]))}} | TASK
    study = lab.write(base={"datasets": {"a": data}, "models": {"m": {"hf": "./model", "pretrained": False}}})
    assert run_step(lab.freeze(study), lab.steps(study, "prepare")[0].key) == 0
    assert labels_of(PreparedSplit(lab.folders(study, "prepare")[0])) == ["null", "bug"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Łódź jest piękna, a obsługa była żałosna", "cp1250"),
        ("Очень хороший фильм, всем советую", "cp1251"),
        ("この映画はとても良かったです。俳優の演技も音楽も最高でした", "cp932"),
        ("It’s a naïve café 🙂", "utf-8"),
    ],
)
def test_letters_that_first_show_late_in_a_long_file_are_read_rightly(bench, text, encoding):
    rows = [(f"ticket {row} says nothing of note at all, and says it at length", "a") for row in range(5_000)]
    rows += [(text, "b")] * 3
    assert rows_of(bench.read(bench.file("a.csv", table(rows).encode(encoding)), **TASK)) == rows


@pytest.mark.parametrize("name", [name for name in SAVED if "unmarked" not in name])
def test_the_rows_do_not_depend_on_where_a_block_or_a_chunk_ends(bench, monkeypatch, name):
    monkeypatch.setattr("lamina.data.readers.decoding._BLOCK", 2)
    monkeypatch.setattr("lamina.data.spool._CHUNK_ITEMS", 2)
    assert rows_of(bench.read(bench.file(name, SAVED[name]), **TASK)) == ROWS


@pytest.mark.parametrize(
    ("name", "start", "piece", "message"),
    [
        ("a.csv", "text,label\n", "words ", "line 2: this line is over the limit of 20,000,000"),
        ("a.txt.gz", "", "words ", "line 1: this line is over the limit"),
        (
            "a.csv",
            'text,label\n"open, wide,a\n',
            "w" * 999 + ",a\n",
            "line 2: a quote is not closed within a row's limit",
        ),
        ("a.jsonl", '{"text": "a"}\n{"text": "', "words ", "line 2: this JSON value is over the limit"),
    ],
    ids=["line", "gzipped", "quote", "json"],
)
def test_a_row_past_the_limit_is_refused(bench, name, start, piece, message):
    content = (start + piece * (21_000_000 // len(piece))).encode()
    with pytest.raises(InputError, match=message):
        bench.read(bench.file(name, gzip.compress(content, 1) if name.endswith(".gz") else content), **TASK)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_text_of_nine_megabytes_is_read(bench, name):
    rows = [("a" * 4_500_000 + ", " + "b" * 4_500_000, "billing"), *ROWS]
    lines = "\n".join(json.dumps({"text": text, "label": label}) for text, label in rows)
    assert rows_of(bench.read(bench.file(name, table(rows) if name == "a.csv" else lines), **TASK)) == rows


def test_a_plus_sign_leaves_a_label_a_number(bench):
    name = bench.file("a.csv", table([("some words", label) for label in ("+1", "-1", "1")]))
    assert bench.read(name, **TASK).summary.classes == ["-1", "1"]


def test_a_whole_number_is_one_group_however_it_is_written(bench):
    rows = [(f"some words {row}", row % 2, row // 4 if row % 2 else float(row // 4)) for row in range(20)]
    name = bench.file("a.csv", table(rows, ("text", "label", "patient")))
    splits = bench.prepare(files={"train": name}, split={"test": 0.3, "group": "patient"}, **TASK)
    assert not set(splits["train"].column("sample_id") // 4) & set(splits["test"].column("sample_id") // 4)


def test_a_folder_s_tables_are_all_read_in_natural_order_and_its_notes_are_not(bench):
    bench.file("all/citation-2.csv", table(ROWS[:3]))
    bench.file("all/citation-10.csv", table(ROWS[3:]))
    bench.file("all/CITATION.cff", "title: Tickets")
    assert rows_of(bench.read("all", **TASK)) == ROWS
