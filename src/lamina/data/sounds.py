"""Decoding one clip of sound, and bringing it to a model's rate."""

import io
import re
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

Wave = NDArray[np.float32]
"""`[samples]` of one channel, at a full scale of 1."""

LONGEST_SECONDS = 120
"""Unless `max_seconds` says otherwise. Attention over a longer clip would take gigabytes."""
_FORMATS = ("WAV", "WAVEX", "RF64", "FLAC")
_LOUDEST = 16
"""Floating-point samples may pass full scale, but by this much they are on another scale."""
_UNKNOWN_SIZE = 0x7FFF0000
"""A program that writes to a pipe puts this or more in the header."""
_SLACK = {"data": 0, "RIFF": 64, "Riff size": 64}
"""The bytes by which a size in a WAV header may be too large. Many programs count the header in the whole's."""
_MOST_STRAY_BYTES = 4_096
_MOST_CHANNELS = 1_024


class SoundError(ValueError):
    """What is wrong with a clip, and the cure. Whoever catches it names the clip."""


class Clip(NamedTuple):
    wave: Wave
    rate: int
    is_cut: bool = False

    @property
    def seconds(self) -> float:
        return len(self.wave) / self.rate

    def at(self, rate: int) -> Wave:
        return self.wave if rate == self.rate else soxr.resample(self.wave, self.rate, rate)


def decode_clip(content: bytes, max_seconds: float | None = None) -> Clip:
    """The mean of its channels, up to `max_seconds`."""
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            _check_whole(file, len(content))
            most = max(1, round((max_seconds or LONGEST_SECONDS) * file.samplerate))
            if (is_cut := file.frames > most) and not max_seconds:
                raise SoundError(
                    f"the clip lasts {file.frames / file.samplerate:.1f} s, and the limit is {LONGEST_SECONDS}; divide "
                    "it, or set the data set's `max_seconds` to the length that is to be read"
                )
            return Clip(mixed(file.read(min(file.frames, most), "float32", always_2d=True)), file.samplerate, is_cut)
    except soundfile.LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".") if content else "it is empty"
        raise SoundError(f"the clip is broken ({cause}); replace or remove it") from None


def as_wav(pair: Any) -> bytes:
    """From `(samples, rate)`, as soundfile reads a file."""
    match pair:
        case (np.ndarray() as samples, int() as rate) if samples.dtype.kind == "f" and rate > 0:
            if samples.ndim == 1 or (samples.ndim == 2 and 0 < samples.shape[1] < min(len(samples), _MOST_CHANNELS)):
                soundfile.write(file := io.BytesIO(), samples.astype(np.float32), rate, "FLOAT", format="WAV")
                return file.getvalue()
    raise SoundError("give a list of clips, each a path or `(samples, rate)` with floats of [samples, channels]")


def mixed(channels: NDArray[np.float32]) -> Wave:
    """From `[samples, channels]`."""
    if not channels.size:
        raise SoundError("the clip holds no sample; replace or remove it")
    if not np.isfinite(peak := np.abs(channels).max()):
        raise SoundError("the clip has samples that are not finite; replace or remove it")
    if peak > _LOUDEST:
        raise SoundError(f"the clip's samples reach {peak:g}, where full scale is 1; scale them to that")
    wave: Wave = channels.mean(axis=1)
    if np.abs(wave).max() < peak / channels.shape[1] / 100:
        raise SoundError("the clip's channels cancel each other when they are mixed; save one of them alone")
    return wave


def _check_whole(file: soundfile.SoundFile, size: int) -> None:
    """libsndfile reads what it can of a damaged WAV file, and says so only in its log."""
    if file.format not in _FORMATS:
        raise SoundError(f"the clip is {file.format}, which is not read; save it as WAV or FLAC")
    sizes = re.findall(rf"({'|'.join(_SLACK)}) : (\d+) \(should be (\d+)\)", file.extra_info)
    if any(int(found) + _SLACK[part] < int(stated) < _UNKNOWN_SIZE for part, stated, found in sizes):
        raise SoundError("the clip is truncated: its header promises more than the file holds; replace or remove it")
    stray = re.search(r"Unknown chunk marker \(\w+\) at position (\d+)", file.extra_info)
    if (stray and size - int(stray[1]) > _MOST_STRAY_BYTES) or file.frames == np.iinfo(np.int64).max:
        raise SoundError("the clip's header does not give its whole length; save it again, or remove it")
