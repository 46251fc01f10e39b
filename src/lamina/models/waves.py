"""From clips of sound to a speech model's input, through its own feature extractor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from lamina.models.layered import Inputs


@dataclass(frozen=True)
class Waves:
    """Each clip is prepared alone, so that nothing of it is normalised by another's padding."""

    processor: Any
    shortest: int = 1
    """The fewest samples that give the model a frame."""

    @property
    def rate(self) -> int:
        return int(self.processor.sampling_rate)

    @property
    def window(self) -> int | None:
        """The samples that every clip is padded to, if the model takes only one length."""
        return getattr(self.processor, "n_samples", None)

    def takes(self, samples: NDArray[np.int64]) -> NDArray[np.bool_]:
        return (samples >= self.shortest) & (samples <= (self.window or np.inf))

    def refusal(self, samples: int) -> str:
        """For a length that it does not take."""
        problem, most = f"the clip lasts {samples / self.rate:g} s, and the model", (self.window or 0) / self.rate
        if samples < self.shortest:
            return f"{problem} needs {self.shortest / self.rate:g} s; remove it"
        return f"{problem} takes {most:g} s; divide it, or read its start with the data set's `max_seconds: {most:g}`"

    def __call__(self, waves: Sequence[NDArray[np.float32]]) -> Inputs:
        """From clips at `rate`. `waves` holds samples or a spectrogram, and `mask` is false on their padding."""
        options = {"sampling_rate": self.rate, "return_attention_mask": True, "return_tensors": "pt"}
        alone = [self.processor(wave, **options) for wave in waves]
        names = self.processor.model_input_names[0], "attention_mask"
        values, mask = (pad_sequence([one[name][0] for one in alone], batch_first=True) for name in names)
        return {"waves": values, "mask": mask.bool()}

    def example(self) -> Inputs:
        """The first clip is the shorter."""
        noise = np.random.default_rng(0).random(12 * self.shortest + 800, np.float32) - 0.5
        return self([-noise[len(noise) // 3 :], noise])

    def describe(self) -> str:
        padded = f", which pads it to {self.window / self.rate:g} s" if self.window else ""
        return (
            f"Each clip is mixed to one channel, resampled to {self.rate:,} Hz by soxr, and given alone to the "
            f"model's own {type(self.processor).__name__}{padded}."
        )
