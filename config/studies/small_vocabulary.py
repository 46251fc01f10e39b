"""A model family for last-layer-language.yaml: GPT-2 with only the first `args.vocab_size` tokens of its vocabulary.

In a model this small, a head over 50,257 tokens would be nearly all of the work.
"""

import json
from dataclasses import replace

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from lamina.models.general.text import NextToken
from lamina.models.hf import configured, load_tokenizer

BYTES = 256


def build(blueprint):
    config = configured(blueprint)
    size = config.vocab_size
    config.bos_token_id = config.eos_token_id = None
    whole = load_tokenizer(blueprint, config.max_position_embeddings, size)
    # GPT-2's tokens are the bytes, and then one for each merge, most frequent first.
    pairs = json.loads(whole.library.backend_tokenizer.to_str())["model"]
    vocabulary = {token: number for token, number in pairs["vocab"].items() if number < size}
    core = Tokenizer(models.BPE(vocabulary, [tuple(merge) for merge in pairs["merges"][: size - BYTES]]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = whole.library.backend_tokenizer.decoder
    tokenizer = replace(whole, library=PreTrainedTokenizerFast(tokenizer_object=core))
    return NextToken.load(blueprint, config, tokenizer=tokenizer)
