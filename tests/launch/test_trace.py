import html
import re
import sys

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from lamina.cli import main
from lamina.launch.terminal import OUT
from lamina.trace.pieces import piece
from lamina.trace.shown import Cell, Trace, tables
from tests.zoo import CLASSES, WORDS, tokenizer

TEXT = "the cat sat on the mat"


@pytest.fixture
def trace(monkeypatch, capsys, tmp_path):
    """The exit status, what was printed, and the page's rows as lists of (text, per cent)."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["lamina", "trace", "--html", "page.html", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        page = (tmp_path / "page.html").read_text() if not ending.value.code else ""
        rows = [re.findall(r">([^<]*)</bdi> <small>(\d*)", row) for row in page.split('scope="row"')[1:]]
        cells = [[(html.unescape(text), share) for text, share in row] for row in rows]
        return ending.value.code, "".join(capsys.readouterr()), cells

    return run


def tops(logits, names):
    shares, places = logits.softmax(dim=-1).max(dim=-1)
    return [(names(place), f"{100 * share:.0f}") for place, share in zip(places.tolist(), shares.tolist(), strict=True)]


@torch.no_grad()
def test_each_cell_is_the_logit_lens_of_plain_transformers(zoo, trace, tmp_path):
    status, printed, rows = trace(zoo.folder("llama"), TEXT)
    model, library = zoo.original("llama"), tokenizer(causal=True)
    output = model(library(TEXT, return_tensors="pt")["input_ids"], output_hidden_states=True)
    logits = [*(model.lm_head(model.model.norm(hidden)) for hidden in output.hidden_states[1:-1]), output.logits]
    expected = [tops(one[0], library.convert_ids_to_tokens) for one in logits]
    assert [[(text.strip('" '), share) for text, share in layer] for layer in zip(*rows, strict=True)] == expected
    assert all(re.search(f"{share}% +{re.escape(text)}", printed) for row in rows for text, share in row)
    assert (status, [path.name for path in tmp_path.iterdir()]) == (0, ["page.html"])
    halved = trace(zoo.folder("llama"), TEXT, "--dtype", "bfloat16")[2]
    assert [int(row[-1][1]) for row in halved] == pytest.approx([int(share) for _, share in expected[-1]], abs=1)


@torch.no_grad()
@pytest.mark.parametrize("name", ["bert", "gpt2-classifier"])
def test_a_classifier_gives_a_class_at_each_layer(zoo, trace, name):
    _, _, (cells,) = trace(zoo.folder(name), TEXT)
    tokens = tokenizer(causal=name != "bert")(TEXT, return_tensors="pt")["input_ids"]
    assert (len(cells), cells[-1:]) == (3, tops(zoo.original(name)(tokens).logits, CLASSES.__getitem__))


@torch.no_grad()
def test_a_tagger_gives_a_tag_at_each_token(zoo, trace):
    logits = zoo.original("bert-tagger")(tokenizer(causal=False)(TEXT, return_tensors="pt")["input_ids"]).logits
    assert [row[-1] for row in trace(zoo.folder("bert-tagger"), TEXT)[2]] == tops(logits[0], CLASSES.__getitem__)


@torch.no_grad()
def test_heads_without_a_softmax_are_read_as_they_were_trained(zoo, trace, tmp_path):
    tokens = tokenizer(causal=False)(TEXT, return_tensors="pt")["input_ids"]
    value = zoo.original("bert", ("score",))(tokens).logits.item()
    assert trace(zoo.folder("bert", ("score",)), TEXT)[2][0][-1] == (f"{value:.3f}", "")
    model = zoo.original("bert")
    model.config.problem_type = "multi_label_classification"
    model.save_pretrained(tmp_path / "several")
    tokenizer(causal=False).save_pretrained(tmp_path / "several")
    assert trace("several", TEXT)[2][0][-1][1] == f"{100 * model(tokens).logits.sigmoid().max():.0f}"


@torch.no_grad()
@pytest.mark.parametrize(
    ("kind", "auto"),
    [("CAUSAL_LM", "CausalLM"), ("SEQ_CLS", "SequenceClassification"), ("TOKEN_CLS", "TokenClassification")],
)
def test_an_adapter_is_merged_in_with_the_head_that_it_holds(zoo, trace, tmp_path, kind, auto):
    import peft

    base = getattr(transformers, f"AutoModelFor{auto}").from_pretrained(zoo.folder("llama"))
    model = peft.get_peft_model(base, peft.LoraConfig(task_type=kind, init_lora_weights=False, lora_alpha=64)).eval()
    model.save_pretrained(tmp_path / "adapter")
    logits = model(tokenizer(causal=True)(TEXT, return_tensors="pt")["input_ids"]).logits
    assert [row[-1][1] for row in trace("adapter", TEXT)[2]] == [share for _, share in tops(logits.flatten(0, -2), str)]


def test_tokens_stay_text(zoo, trace, tmp_path):
    odd = ["<script>", "[red]x", "\x1b[2J", "\u202eabc", "-5", "{{7*7}}"]
    zoo.original("gpt2").save_pretrained(tmp_path / "odd")
    tokenizer(causal=True, words=[*odd, *WORDS[len(odd) :]]).save_pretrained(tmp_path / "odd")
    _, printed, _ = trace("odd", "--", " ".join(odd))
    page = (tmp_path / "page.html").read_text()
    for shown in (printed, html.unescape(page)):
        assert all(f'" {one}"' in shown for one in ("<script>", "[red]x", r"\x1b[2J", r"\u202eabc", "-5", "{{7*7}}"))
        assert "\x1b[2J" not in shown
    assert "<script" not in page


def test_a_part_of_a_character_is_shown_as_its_bytes():
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    by_byte = Tokenizer(models.BPE({letter: n for n, letter in enumerate(letters)}, []))
    by_byte.pre_tokenizer, by_byte.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    names = ["a", " ", *(f"<0x{n:02X}>" for n in range(256))]
    falling_back = Tokenizer(models.BPE({name: n for n, name in enumerate(names)}, [], byte_fallback=True))
    falling_back.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    for core in (by_byte, falling_back):
        library = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
        shown = [piece(library, token) for token in [*library.encode("日 \n\\"), 999]]
        assert shown == [r'"\xe6"', r'"\x97"', r'"\xa5"', '" "', r'"\n"', r'"\\"', "token 999"]


def test_a_long_text_is_cut_into_tables_that_fit_the_terminal():
    positions = [f"日本{n}" for n in range(30)]
    traced = Trace("model", "text", "next token", positions, [[Cell("word", 0.5)] * 30] * 2)
    with OUT.capture() as shown:
        for table in tables(traced, 50, "utf-8"):
            assert OUT.measure(table).maximum <= 50
            OUT.print(table)
    assert re.findall(r"日本\d+", shown.get()) == positions
    assert next(tables(traced, 50, "ascii")).columns[1].header.plain == r"\u65e5\u672c0"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("gpt2", "", "TEXT is empty"),
        ("bert", " ", "no token"),
        ("gpt2", "caf\udce9", "not UTF-8"),
        ("gpt2", "cat " * 35, "more than the 34 tokens"),
        ("bert-masked", TEXT, "saved as BertForMaskedLM"),
        ("vit", TEXT, "no model of text"),
    ],
)
def test_what_cannot_be_traced_is_refused_by_name(zoo, trace, name, text, words):
    status, printed, _ = trace(zoo.folder(name), text)
    assert status == 2
    assert words in printed


def test_what_the_load_has_to_say_is_shown(zoo, trace, monkeypatch):
    monkeypatch.setattr("lamina.models.precision._ROUGH", 0)
    with pytest.warns(UserWarning, match="rounding to bfloat16 moves"):
        assert trace(zoo.folder("gpt2"), TEXT, "--dtype", "bfloat16")[0] == 0
