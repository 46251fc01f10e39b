"""Cutting long texts before they are tokenised, so that they keep the same tokens.

A tokenizer needs about a hundred times a text's size in memory, however few of the tokens are wanted.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

_BLOCK, _CONTEXT = 2_000, 200


@dataclass(frozen=True)
class Shortener:
    tokenise: Callable[[str], list[int]]
    """Without special tokens."""
    keep_end: bool

    def text(self, text: str, tokens: int) -> str:
        """A text with the same first `tokens` tokens, or last ones, that has more than that if `text` has."""
        if len(text) <= 2 * _BLOCK + 16 * tokens:
            return text
        # The text is turned round, so that what is kept is always its start.
        kept, count, enough = "", 0, tokens + _CONTEXT
        for block, ahead in _blocks(self._turned(text)):
            behind = kept[-_CONTEXT:]
            within, without = self._tokens(behind + block + ahead), self._tokens(behind + ahead)
            # White space, or the middle of an unknown word, may give no token.
            if within == without:
                continue
            kept, count = kept + block, count + len(within) - len(without)
            if count > enough:
                if self._is_settled(kept, ahead, tokens + 1):
                    break
                enough = 2 * count
        return self._turned(kept)

    def pair(self, first: str, second: str, tokens: int) -> tuple[str, str]:
        """The longer of the two stays so, since it is the one that gets an odd token."""
        one, other = self.text(first, tokens), self.text(second, tokens)
        if one is first and other is second:
            return one, other
        counts = len(self.tokenise(one)), len(self.tokenise(other))
        if min(counts) <= tokens // 4:
            return one, other
        if self._has_more(first, second):
            return self.text(first, max(tokens, counts[1])), other
        return one, self.text(second, max(tokens, counts[0]))

    def _is_settled(self, kept: str, ahead: str, tokens: int) -> bool:
        """A cut can change tokens far from it, as where a long number is split into threes from its start."""
        cuts = [self._tokens(kept + ahead[:more])[:tokens] for more in (0, 1, 2, 3, _CONTEXT)]
        return len(cuts[0]) == tokens and all(cut == cuts[0] for cut in cuts)

    def _has_more(self, first: str, second: str) -> bool:
        """Reads no further into the longer text than the shorter one goes."""
        ones, others, lead = self._counts(first), self._counts(second), 0
        while (count := next(others if lead > 0 else ones, None)) is not None:
            lead += -count if lead > 0 else count
        return lead > 0

    def _counts(self, text: str) -> Iterator[int]:
        """The tokens that each block adds to what comes before it."""
        for start in range(0, len(text), 10 * _BLOCK):
            behind = text[max(0, start - _CONTEXT) : start]
            yield len(self.tokenise(behind + text[start : start + 10 * _BLOCK])) - len(self.tokenise(behind))

    def _tokens(self, turned: str) -> list[int]:
        tokens = self.tokenise(self._turned(turned))
        return tokens[::-1] if self.keep_end else tokens

    def _turned(self, text: str) -> str:
        return text[::-1] if self.keep_end else text


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """Each with the start of what follows it."""
    for end in range(_BLOCK, len(text) + _BLOCK, _BLOCK):
        yield text[end - _BLOCK : end], text[end : end + _CONTEXT]
