"""A plug-in objective that records what its job's process is like, and then does as `TEST_DO` says."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import torch
from threadpoolctl import threadpool_info

from lamina.training.objectives import standard

CALLS, DRAW = [], np.random.random()


def probed(*arguments):
    CALLS.append(None)
    if len(CALLS) == 3 and "TEST_SEEN" in os.environ:
        seen = {
            "pid": os.getpid(),
            "group": os.getpgrp(),
            "forked": "multiprocessing.forkserver" in " ".join(psutil.Process().cmdline()),
            "threads": [torch.get_num_threads(), pa.cpu_count(), *(p["num_threads"] for p in threadpool_info())],
            "folder": str(Path.cwd()),
            "temporary": tempfile.gettempdir(),
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "draw": DRAW,
            "polars": "polars" in sys.modules,
        }
        print("said in the job")
        Path(os.environ["TEST_SEEN"] + ".tmp").write_text(json.dumps(seen))
        Path(os.environ["TEST_SEEN"] + ".tmp").rename(os.environ["TEST_SEEN"])
        if os.environ.get("TEST_DO") == "fail":
            raise RuntimeError("as asked")
        while os.environ.get("TEST_DO") == "wait" and Path(os.environ["TEST_SEEN"]).exists():
            time.sleep(0.02)
    return standard(*arguments)
