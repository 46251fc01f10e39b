"""Sentences with a tag for each word, in the forms that they are published and saved in."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lamina.errors import InputError

TASK = {"task": "token-classification"}
SENTENCES = [
    (["#", "1", "is", "Ann", "Lee"], ["O", "O", "O", "B-PER", "I-PER"]),
    (["#Oslo", '"', "#"], ["B-LOC", "O", "O"]),
    (["NaN", "é"], ["O", "O"]),
]


def lines(form="{word}\t{tag}", between="\n\n", above=""):
    blocks = (
        "\n".join(form.format(word=w, tag=t, n=n) for n, (w, t) in enumerate(zip(*one, strict=True), 1))
        for one in SENTENCES
    )
    return between.join(above + block for block in blocks)


def read(bench, name, content, **keys):
    split = bench.read(bench.file(name, content), **TASK, **keys)
    return list(zip(split.each("words"), split.each("tags"), strict=True))


FORMS = {
    "tabs.conll": lines() + "\n",
    "spaces.txt": lines("{word}  {tag} "),
    "four.txt": "-DOCSTART- -X- -X- O\n\n" + lines("{word} NN I-NP {tag}", above="# sent_id = 1\n"),
    "windows.tsv": "\ufeff" + lines(between="\n\t\n \n").replace("\n", "\r\n"),
    "comments.bio": lines("{word} {tag}", above="# newdoc\n# remark\n# a longer remark\n#\n"),
    "excel.txt": lines().replace('"', '""""'),
    "quoted.tsv": lines('"{word}"\t"{tag}"').replace('"""', '""""'),
    "header.tsv": "Token\tNER\n" + lines(),
    "numbered.iob2": lines("{n}\t{word}\t{tag}", above="#\thttp://source\n"),
    "lists.jsonl": "\n".join(json.dumps({"text": "x", "tokens": w, "ner_tags": t}) for w, t in SENTENCES),
    "spaced.tsv": "sentence\ttags\n" + "\n".join(f"{' '.join(w)}\t{' '.join(t)}" for w, t in SENTENCES),
    "numpy.tsv": "tokens\tlabels\n" + "\n".join(f"{np.array(w)}\t{np.array(t)}" for w, t in SENTENCES),
    "pandas.tsv": "tokens\tlabels\n" + "\n".join(f"{w}\t{t}" for w, t in SENTENCES),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_sentences(bench, name):
    assert read(bench, name, FORMS[name]) == SENTENCES


UNIVERSAL = """# newdoc id = a
# text = Don't New York
1-2	Don't	_	_	_	_	_	_	_	_
1	Do	do	AUX	VB	_	0	root	_	_
2	n't	not	PART	RB	_	1	advmod	_	_
2.1	go	go	VERB	VB	_	_	_	_	_
3	New York	_	PROPN	NNP	_	1	obl	_	_

# newdoc id = b
1	_	_	SYM	_	_	0	root	_	_
2	#	#	SYM	NN	_	1	dep	_	_
"""


def test_conllu_gives_words_without_ranges_and_empty_nodes_and_the_column_that_is_asked_for(bench):
    words = [["Do", "n't", "New York"], ["_", "#"]]
    for label, tags in ((None, "AUX PART PROPN,SYM SYM"), ("DEPREL", "root advmod obl,root dep")):
        expected = list(zip(words, map(str.split, tags.split(",")), strict=True))
        assert read(bench, "a.conllu", UNIVERSAL, label=label) == expected
    with pytest.raises(InputError, match=r"a\.conllu, line 10: word 1 of the sentence, '_', has no tag"):
        read(bench, "a.conllu", UNIVERSAL, label="xpos")


def test_another_of_four_columns_is_chosen_by_its_index(bench):
    assert read(bench, "a.txt", FORMS["four.txt"], label=1)[2] == (["NaN", "é"], ["NN", "NN"])


def test_numbers_in_parquet_get_the_names_of_the_hub(bench):
    names = ["O", "B-PER", "I-PER", "B-LOC"]
    features = {"ner_tags": {"feature": {"names": names, "_type": "ClassLabel"}, "_type": "List"}}
    columns = {"tokens": [w for w, _ in SENTENCES], "ner_tags": [list(map(names.index, t)) for _, t in SENTENCES]}
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, bench.folder / "a.parquet")
    split = bench.read("a.parquet", **TASK)
    assert list(split.each("tags")) == [tags for _, tags in SENTENCES]
    assert (split.summary.classes, split.summary.class_counts) == (names, [7, 1, 1, 1])


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.conll", lines().replace("Ann\tB-PER", "Ann"), "a.conll, line 4: 'Ann' has 1 field"),
        ("a.conll", lines().replace("#Oslo\tB-LOC", "#Oslo"), "a.conll, line 7: '#Oslo' has 1 field"),
        ("a.conll", lines("{word} {tag}").replace("Lee", "de Lee"), "a.conll, line 5: 'de Lee I-PER' has 3 fields"),
        ("a.conll", lines().replace("é\tO", "é\t0"), "line 11, word 2 of the sentence: the tag '0' marks no entity"),
        ("a.conll", lines("{tag}\t{word}").replace("NaN", "x"), "look like words, and the words like tags"),
        ("a.conll", lines("{word}"), "has words without tags"),
        ("a.conllu", UNIVERSAL.replace("\n\n# newdoc id = b", ""), "line 8: .* is a word or a blank line missing"),
        ("a.csv", "word,tag\n" + "a,O\nb,B-X\n" * 20, "every sentence has one word"),
        ("a.jsonl", FORMS["lists.jsonl"].replace('"B-LOC", ', ""), "a.jsonl, line 2: .* 3 words .* and 2 tags"),
        ("a.jsonl", FORMS["lists.jsonl"].replace('"B-LOC"', "null"), "a.jsonl, line 2: word 1 .* has no tag"),
        ("a.jsonl", '{"words": ["a", "b", "c"], "tags": [0, 1, -1]}', "line 1, word 3 of the sentence: the tag is -1"),
        ("a.conll", lines().replace("I-PER", "I-Per"), "line 1, word 5 of the sentence: .*'Per' may be 'PER'"),
        ("a.jsonl", '{"words": ["a"], "x": ["A"], "y": ["B"]}', "set `label` to one of: 'x', 'y'"),
    ],
)
def test_tags_that_do_not_fit_their_words_are_named(bench, name, content, problem):
    with pytest.raises(InputError, match=problem):
        read(bench, name, content)


def test_a_rare_tag_may_be_new_in_held_out_sentences_and_another_tag_set_may_not(bench):
    files = {"train": bench.file("train.conll", lines()), "test": bench.file("a.conll", lines() + "\nx\tI-LOC")}
    assert bench.prepare(files=files, **TASK)["test"].summary.classes == ["B-LOC", "B-PER", "I-PER", "O"]
    assert bench.said("line 11, word 3 of the sentence: the training data lacks I-LOC")
    bench.file("a.conll", lines().replace("PER", "person").replace("LOC", "place"))
    with pytest.raises(InputError, match="the tag 'B-person' is not in the training data"):
        bench.prepare(files=files, **TASK)


def test_a_hash_that_opens_a_sentence_is_a_word_though_no_other_has_its_tag(bench):
    assert read(bench, "a.conll", "# remark\na DET\n\n# SYM\n1 NUM") == [(["a"], ["DET"]), (["#", "1"], ["SYM", "NUM"])]
    assert read(bench, "b.conll", "# TODO\na O\nb B-X") == [(["a", "b"], ["O", "B-X"])]


@pytest.mark.parametrize("tags", [["1", "0", "-1", "-2"], ["PSXXX", "PsXXX"]])
def test_offsets_may_hold_minus_one_and_parts_of_speech_may_differ_in_case_alone(bench, tags):
    assert read(bench, "a.conll", "".join(f"a{tag} {tag}\n" for tag in tags))[0][1] == tags


@pytest.mark.parametrize("rewrite", [str.lower, lambda text: text.replace("B-", "").replace("I-", "")])
def test_entities_that_get_no_f1_are_told(bench, rewrite):
    read(bench, "a.conll", lines())
    assert not bench.said("no F1 by entity")
    read(bench, "b.conll", rewrite(lines()))
    assert bench.said("are not written as in B-PER, so there is no F1 by entity")


def test_a_cut_can_keep_documents_whole(bench):
    documents = ["-DOCSTART- O\n\n" + "\n\n".join(f"d{d} O\ns{s} B-X" for s in range(3)) for d in range(6)]
    files = {"train": bench.file("a.txt", "\n\n".join(documents))}
    splits = bench.prepare(files=files, split={"test": 0.33, "group": "document"}, **TASK)
    train, test = ({words[0] for words in splits[name].each("words")} for name in ("train", "test"))
    assert (len(train), len(test), train & test) == (4, 2, set())
