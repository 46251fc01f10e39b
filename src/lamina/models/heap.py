"""Large tensors that come and go between small ones leave holes in glibc's heap, which it keeps."""

import ctypes


def return_free_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
