"""A long text gives the tokens that the library gives for all of it, and the library never sees all of it."""

import random

import pytest
import tokenizers
import transformers
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

from lamina.models.tokens import Tokenizer

DRAW = random.Random(0)
PROSE = " ".join("".join(DRAW.choices("abcdefg", k=DRAW.randint(1, 7))) for _ in range(600))
CHINESE = "".join(DRAW.choices("天地玄黄宇宙洪荒", k=2_000))
DIGITS = "".join(DRAW.choices("0123456789", k=2_000))
TEXTS = {
    "prose": PROSE,
    "one word more": f"{PROSE} a",
    "short": "a bad cab",
    "unspaced": CHINESE,
    "blank runs": f"ab{' ' * 2_001}cd{chr(10) * 900}ef",
    "blank ends": f"{' ' * 1_501}{PROSE[:900]}{' ' * 1_500}",
    "one word": f"a {'a' * 2_501} b",
    "number": DIGITS,
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr("lamina.models.shortening._BLOCK", 300)


def trained(kind):
    special = {"special_tokens": ["[UNK]", "[CLS]", "[SEP]"], "vocab_size": 400, "show_progress": False}
    if kind == "wordpiece":
        core, trainer = tokenizers.Tokenizer(models.WordPiece(unk_token="[UNK]")), trainers.WordPieceTrainer(**special)
        core.normalizer, core.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    elif kind == "bytes":
        core, trainer = tokenizers.Tokenizer(models.BPE()), trainers.BpeTrainer(**special)
        threes = pre_tokenizers.Split(tokenizers.Regex(r"\d{1,3}"), "isolated")
        core.pre_tokenizer = pre_tokenizers.Sequence([threes, pre_tokenizers.ByteLevel(add_prefix_space=False)])
    else:
        core, trainer = tokenizers.Tokenizer(models.Unigram()), trainers.UnigramTrainer(unk_token="[UNK]", **special)
        core.normalizer = normalizers.Replace(tokenizers.Regex(r"\s+"), " ")
        core.pre_tokenizer = pre_tokenizers.Metaspace()
    core.train_from_iterator([PROSE, CHINESE[:300], DIGITS[:300], "aaaa     \n\n" * 40], trainer)
    core.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", ["wordpiece", "bytes", "unigram"])
def test_long_texts_and_pairs_keep_the_library_s_tokens(kind, side):
    library, texts = trained(kind), list(TEXTS.values())
    library.truncation_side = side
    ours = Tokenizer(library, 512, 400)
    for given in ((texts, None), (texts, texts[1:] + texts[:1]), (texts[:2], [PROSE, PROSE])):
        encoded = ours.encode(*given, 64)
        expected = library(*given, truncation=True, max_length=64)["input_ids"]
        for name, start, length, row in zip(TEXTS, encoded.starts, encoded.lengths, expected, strict=False):
            assert encoded.tokens[start : start + length].tolist() == row, name
        assert encoded.truncated == sum(len(row) > 64 for row in library(*given)["input_ids"])
    whole = library(texts, add_special_tokens=False)["input_ids"]
    assert ours.endings(texts, 64).tokens.tolist() == [token for row in whole for token in row[-64:]]


def test_the_library_is_given_only_a_little_of_a_long_text(monkeypatch):
    library, seen = trained("wordpiece"), []
    call = type(library).__call__

    def watched(self, text, *others, **options):
        seen.extend(map(len, [text] if isinstance(text, str) else text))
        return call(self, text, *others, **options)

    monkeypatch.setattr(type(library), "__call__", watched)
    Tokenizer(library, 64, 400).encode([text * 10 for text in TEXTS.values()], None, None)
    assert max(seen) < 10_000
