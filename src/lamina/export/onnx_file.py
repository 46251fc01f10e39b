"""The saved model as an ONNX file, which takes any number of rows, and texts of any length."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from lamina.export.format import Export
from lamina.export.plain import Plain, expect, refusing, samples

ONNX_FILE = "model.onnx"


def write_onnx(export: Export, plain: Plain | None, folder: Path) -> Plain:
    """torch puts weights that the format's 2 GB cannot hold in a second file. Returns what the file computes."""
    import onnxruntime
    from onnxscript.ir.passes.common import ClearMetadataAndDocStringPass

    batches = samples(export)
    plain = (plain or Plain(export, export.network.model.network, batches[0])).eval()
    given = plain.given(batches[0])
    free = [{0: "batch", 1: "length"} if tensor.ndim == 2 else {0: "batch"} for tensor in given]
    with refusing(export, "converted to ONNX"), _quiet():
        program = torch.onnx.export(
            plain,
            tuple(given),
            input_names=list(plain.ports),
            output_names=[plain.output],
            dynamic_shapes=(tuple(free),),
            verbose=False,
        )
        if program is None:
            raise TypeError("torch gave no program")
        # Each node would name the files of this machine that it came from.
        ClearMetadataAndDocStringPass()(program.model)
        program.save(folder / ONNX_FILE, external_data=False)
        del program
    with refusing(export, "in ONNX Runtime"):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        session = onnxruntime.InferenceSession(folder / ONNX_FILE, options, providers=["CPUExecutionProvider"])
        for batch in batches:
            feed = {name: tensor.numpy() for name, tensor in zip(plain.ports, plain.given(batch), strict=True)}
            found = torch.from_numpy(session.run(None, feed)[0])
            expect(export, found, batch, "in ONNX Runtime")
    return plain


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own workings at length. The check afterwards says all that matters."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
