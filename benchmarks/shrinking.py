"""`lamina shrink` on DistilBERT, as a user runs it. It reads SST-2 from the folder that LAMINA_SHARED names."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import polars as pl
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.caching import DATA
from benchmarks.exits import ENCODER
from benchmarks.harness import Figure, interleaved

SST2 = DATA / "glue/SST-2"


def run() -> Iterator[Figure]:
    if not DATA.is_dir():
        print(f"  skipped, since {DATA} is absent")
        return
    with tempfile.TemporaryDirectory() as scratch:
        out, start = Path(scratch, "small"), time.perf_counter()
        arguments = ["shrink", ENCODER, SST2 / "train.tsv", out, "--keep", 3, "--test", SST2 / "dev.tsv", "--onnx"]
        subprocess.run([sys.executable, "-m", "lamina", *map(str, arguments)], cwd=scratch, check=True)
        yield Figure("DistilBERT, 3 of 6 blocks: minutes", (time.perf_counter() - start) / 60, at_most=15)
        yield from without_lamina(out)


@torch.no_grad()
def without_lamina(folder: Path) -> Iterator[Figure]:
    rows = pl.read_csv(SST2 / "dev.tsv", separator="\t", quote_char=None).sort(pl.col("sentence").str.len_chars())
    tokenizer, texts = AutoTokenizer.from_pretrained(folder), rows["sentence"].to_list()
    batches = [
        tokenizer(texts[at : at + 32], padding=True, return_tensors="pt", return_token_type_ids=False)
        for at in range(0, len(texts), 32)
    ]
    full, small = (AutoModelForSequenceClassification.from_pretrained(name) for name in (ENCODER, folder))
    logits = np.concatenate([small(**batch).logits for batch in batches])
    yield Figure("accuracy on the dev rows", float((logits.argmax(axis=1) == rows["label"].to_numpy()).mean()), 0.87)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    theirs = np.concatenate([session.run(None, {k: v.numpy() for k, v in batch.items()})[0] for batch in batches])
    yield Figure("largest difference of a logit in ONNX Runtime", float(abs(theirs - logits).max()), at_most=1e-4)
    rivals = {"full": full, "small": small}
    timings = interleaved({name: lambda m=m: [m(**batch) for batch in batches[4::9]] for name, m in rivals.items()}, 3)
    yield Figure("speed / the full model's", timings.ratio("full", "small"), 1.8, detail=timings.describe(*rivals))
