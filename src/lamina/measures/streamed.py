"""Run the measures that use every row, all from the same passes over the features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from lamina.measures import threads
from lamina.measures.devices import Device
from lamina.measures.kinds import Measure, Statistic, reading
from lamina.measures.layers import Chunk, Layer
from lamina.measures.options import Options
from lamina.measures.pairing import Comparison
from lamina.measures.plan import WORKSPACE_MATRICES, Pass, Work, plan, too_small
from lamina.measures.sources import spans
from lamina.measures.statistics import trajectories
from lamina.measures.statistics.covariances import BlockSums, Covariance, Spectrum
from lamina.measures.statistics.grams import GramSums, PanelSums
from lamina.measures.statistics.minibatches import batch_sums
from lamina.measures.statistics.rows import RowMean, RowNorms, RowProducts
from lamina.measures.summary import Array
from lamina.progress import counted

_BY_ROW = (Statistic.ROW_PRODUCTS, Statistic.STEP, Statistic.PATH)
_BY_VARIANCE = (Statistic.GRAM_SUMS, Statistic.COVARIANCES, Statistic.SPECTRUM)


@dataclass
class Streamed:
    """`values` are `[layers, layers]` over all of a comparison's layers, or `[layers of a]` for per-layer measures."""

    values: dict[str, Array] = field(default_factory=dict)
    rows: dict[str, RowMean] = field(default_factory=dict)
    norms: RowNorms | None = None
    sums: GramSums | None = None
    passes: int = 0


def stream(task: Comparison, measures: Mapping[str, Measure], options: Options, keep_rows: bool = False) -> Streamed:
    """The measures, pair and per-layer alike, whose statistics can be summed chunk by chunk."""
    device = Device.named(options.device)
    # Decompositions square the condition number, which float32 products cannot afford.
    decomposes = reading(measures, Statistic.COVARIANCES, Statistic.SPECTRUM)
    narrow = device.exact_float32 and not (options.float64 or decomposes)
    dtype = np.float32 if narrow and all(layer.fits_float32 for layer in task.layers) else np.float64
    done = Streamed()
    if swept := reading(measures, *_BY_ROW, *_BY_VARIANCE):
        done = _Sweep(task, swept, options, device, dtype, keep_rows).run()
    unbiased = {name: measure for name, measure in reading(measures, Statistic.GRAM_SUMS).items() if not measure.biased}
    if unbiased and dtype == np.float32 and done.sums and done.sums.needs_float64():
        again = stream(task, unbiased, replace(options, float64=True))
        done.values |= again.values
        done.passes += again.passes
    for name, measure in reading(measures, Statistic.BATCH_SUMS).items():
        norms = RowNorms(len(task.layers), task.samples)
        done.values[name] = measure.formula(batch_sums(task.layers, dtype, device, options, norms))
        done.norms = done.norms or norms
        done.passes += 1
    return done


class _Sweep:
    """The state of one run through a plan's passes."""

    def __init__(
        self,
        task: Comparison,
        measures: Mapping[str, Measure],
        options: Options,
        device: Device,
        dtype: type[np.floating],
        keep_rows: bool,
    ) -> None:
        self.task, self.measures, self.options = task, measures, options
        self.device, self.dtype, self.keep_rows = device, dtype, keep_rows
        count, own = len(task.layers), len(task.left)
        spectra = [i for i in task.left if task.layers[i].varies] if self._reading(Statistic.SPECTRUM) else []
        self.wide = [i for i in spectra if task.layers[i].width > task.samples]
        self.work = Work(
            widths=[layer.width for layer in task.layers],
            samples=task.samples,
            itemsize=np.dtype(dtype).itemsize,
            gram_pairs=task.pairs() if self._reading(Statistic.GRAM_SUMS) else (),
            covariance_pairs=set(task.pairs()) if self._reading(Statistic.COVARIANCES) else (),
            spectra=set(spectra) - set(self.wide),
            threads=threads.available(),
        )
        self.plan = plan(self.work, options)
        self.squares = np.full((count, count), np.nan)
        self.off_diagonal = np.zeros((count, count))
        self.done = Streamed(
            values={name: np.full((count, count), np.nan) for name in self._reading(Statistic.COVARIANCES)}
            | {name: np.full(own, np.nan) for name in self._reading(Statistic.SPECTRUM)},
            rows={name: RowMean.of_shape(count, count) for name in self._reading(Statistic.ROW_PRODUCTS)}
            | {name: RowMean.of_shape(own) for name in self._reading(Statistic.STEP, Statistic.PATH)},
            norms=RowNorms(count, task.samples) if self._reading(*_BY_VARIANCE) else None,
            passes=len(self.plan.passes),
        )

    def run(self) -> Streamed:
        for number, step in enumerate(self.plan.passes):
            self._run_pass(step, number)
        for place in self.wide:
            self._set_spectrum(place, self._spectrum_from_rows(self.task.layers[place]))
        done = self.done
        done.values |= {name: rows.mean() for name, rows in done.rows.items()}
        if done.norms and (formulas := self._reading(Statistic.GRAM_SUMS)):
            done.sums = self._gram_sums(done.norms)
            done.values |= {name: measure.formula(done.sums) for name, measure in formulas.items()}
        return done

    def _gram_sums(self, norms: RowNorms) -> GramSums:
        if self.plan.space == "sample":
            off_diagonal = rounded = self.off_diagonal
        else:
            off_diagonal, rounded = self.squares - norms.products, self.squares
        return GramSums(self.task.samples, off_diagonal, norms.products, norms.traces, rounded.diagonal())

    def _reading(self, *statistics: Statistic) -> dict[str, Measure]:
        return reading(self.measures, *statistics)

    def _run_pass(self, step: Pass, number: int) -> None:
        blocks = BlockSums(self.task.layers, step.blocks, self.device)
        panel = PanelSums(len(self.task.layers), step.panel, self.device)
        stage = f"measures, pass {number + 1} of {len(self.plan.passes)}" if len(self.plan.passes) > 1 else "measures"
        for rows in counted(spans(self.task.samples, self.plan.chunk_rows), stage):
            chunk = Chunk(self.task.layers, rows, self.dtype)
            if not number:
                self._add_rows(chunk)
            blocks.add(chunk)
            panel.add(chunk)
        self.off_diagonal += panel.off_diagonal
        self._reduce(step, blocks)

    def _add_rows(self, chunk: Chunk) -> None:
        for name, measure in self._reading(Statistic.ROW_PRODUCTS).items():
            for block in RowProducts.blocks(chunk):
                self.done.rows[name].add(values := measure.formula(block))
                if self.keep_rows:
                    self.done.rows[name].kept.append(self.task.result(values).clip(-1, 1))
        for name, measure in self._reading(Statistic.STEP, Statistic.PATH).items():
            self.done.rows[name].add(values := trajectories.row_values(measure, chunk, self.task.own))
            if self.keep_rows:
                self.done.rows[name].kept.append(np.where(np.isfinite(values), values, np.nan))
        if self.done.norms:
            self.done.norms.add(chunk.squared_norms())

    def _reduce(self, step: Pass, blocks: BlockSums) -> None:
        """Turn a pass's blocks into numbers, so that the next pass can have their memory."""
        own = {i: Covariance(blocks.block((i, i))) for i, j in step.blocks if i == j and self.work.covariance_pairs}
        for i, j in counted(step.blocks, "pairs of layers"):
            if not np.isnan(self.squares[i, j]):
                continue
            self.squares[i, j] = self.squares[j, i] = blocks.squared_norm((i, j))
            if i == j and i in self.work.spectra:
                mean = self.task.layers[i].summary.mean
                self._set_spectrum(i, Spectrum.of_scatter(blocks.block((i, i)), mean, self.task.samples))
            if (i, j) in self.work.covariance_pairs:
                for name, measure in self._reading(Statistic.COVARIANCES).items():
                    value = measure.formula(own[i], own[j], blocks.block((i, j)), self.options)
                    self.done.values[name][i, j] = self.done.values[name][j, i] = value

    def _spectrum_from_rows(self, layer: Layer) -> Spectrum:
        samples = self.task.samples
        if 8 * samples * (2 * layer.width + WORKSPACE_MATRICES * samples) > self.options.memory:
            raise too_small(self.options.memory, f"the spectrum of {layer.name}")
        return Spectrum.of_rows(layer.centre(layer.read(slice(0, samples)), np.float64), layer.summary.mean)

    def _set_spectrum(self, place: int, spectrum: Spectrum) -> None:
        for name, measure in self._reading(Statistic.SPECTRUM).items():
            self.done.values[name][place] = measure.formula(spectrum)
