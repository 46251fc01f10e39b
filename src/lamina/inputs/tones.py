"""Bringing a split's images to 8 bits on one scale, and refusing a split whose pictures that would wipe out."""

from pathlib import Path

import numpy as np

from lamina.data.images import PixelRange, read_samples, split_alpha, to_pixels
from lamina.data.source import Pixels, Samples, SourceRows
from lamina.errors import InputError, notify

_DIM = 2**14
"""16-bit files whose values all lie below this may well come from a sensor with fewer bits."""


class Tones:
    """Several threads may call `pixels`. `check` comes after the last row."""

    def __init__(self, source: SourceRows, pixel_range: PixelRange | None) -> None:
        self._source, self._range = source, pixel_range
        self._extremes: dict[int, tuple[float, float]] = {}
        """For each row of more than 8 bits."""
        self._unscaled: dict[int, str] = {}
        self._vanished: set[int] = set()

    def pixels(self, row: int, image: bytes | Samples) -> tuple[Pixels, bool]:
        """Also says whether they rest on `pixel_range`, without which the file cannot be decoded again."""
        samples = read_samples(image)
        colour, alpha = split_alpha(samples)
        if deep := samples.dtype != np.uint8:
            self._extremes[row] = (colour.min().item(), colour.max().item())
        if deep and samples.dtype != np.uint16 and not self._range:
            # The split will be refused, once the range of all its rows is known.
            self._unscaled[row] = str(samples.dtype)
            return to_pixels(samples, (0, 1)), True
        pixels = to_pixels(samples, self._range)
        if alpha is not None and pixels.min() == 255 and np.ptp(alpha):
            self._vanished.add(row)
        return pixels, deep and bool(self._range)

    def check(self, rows: int) -> None:
        if self._extremes:
            self._check_range()
        if 2 * len(self._vanished) > rows:
            raise InputError(
                f"{self._source.place(min(self._vanished))}: the picture is white on a clear ground, and vanishes when "
                f"it is laid on white ({len(self._vanished):,} such images); save the images on a dark background"
            )

    def _check_range(self) -> None:
        place, extremes = self._source.place, self._extremes
        lowest, highest = min(low for low, _ in extremes.values()), max(high for _, high in extremes.values())
        if self._range:
            black, white = self._range
            if beyond := [row for row, (low, high) in extremes.items() if low < black or high > white]:
                problem = f"values beyond `pixel_range` become black or white ({len(beyond):,} such images)"
                notify(f"{place(min(beyond))}: {problem}; they go from {lowest:g} to {highest:g}")
            return
        if self._unscaled:
            row, kind = min(self._unscaled.items())
            problem = f"the bit depth of {kind} values says nothing of their range, here {lowest:g} to {highest:g}"
            example = "[0, 1]" if 0 <= lowest <= highest <= 1 else f"[{lowest:g}, {highest:g}]"
        elif 0 < highest < _DIM and (highest := max(highest, self._highest_of_other_rows())) < _DIM:
            row, bits = min(extremes), max(8, int(highest).bit_length())
            bits += bits % 2
            problem = (
                f"the 16-bit images have no value above {highest}, so their bit depth may be {bits}, and read as "
                "16 bits ([0, 65535]) they would be nearly black"
            )
            example = f"[0, {2**bits - 1}]"
        else:
            return
        raise InputError(
            f"{place(row)}: {problem}; give the data set the values of black and white, as in `pixel_range: {example}`"
        )

    def _highest_of_other_rows(self) -> int:
        """A cut or a limit may hold only the darker pictures of its source."""
        highest, others = 0, np.setdiff1d(np.arange(self._source.count), list(self._extremes))
        for image in self._source.media(others) if self._source.media and len(others) else ():
            try:
                samples = read_samples(image.read_bytes() if isinstance(image, Path) else image)
            except (OSError, SyntaxError, ValueError):
                continue  # The split that has this row reports it.
            if samples.dtype == np.uint16 and (highest := max(highest, int(split_alpha(samples)[0].max()))) >= _DIM:
                break
        return highest
