"""The most memory that a training held: a GPU's tensors, or on the CPU the whole process."""

import contextlib
import resource
import sys
from pathlib import Path

import torch

_STATUS = Path("/proc/self/status")


def reset_peak(device: torch.device) -> None:
    """So that loading the model, with the blocks that were then dropped, does not count."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with contextlib.suppress(OSError):
        _STATUS.with_name("clear_refs").write_text("5")


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # Only Linux's own figure can be reset, and getrusage's starts from that of the parent process.
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int(_STATUS.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
