"""Debiased CKA from whole Gram matrices, as Song et al. (2012) write the estimator."""

import numpy as np


def debiased_cka(x, y):
    def hsic(k, m):
        n = len(k)
        return (k * m).sum() + k.sum() * m.sum() / (n - 1) / (n - 2) - 2 / (n - 2) * k.sum(0) @ m.sum(0)

    k, m = (z @ z.T for z in (np.asarray(x, float), np.asarray(y, float)))
    k, m = (gram - np.diag(gram.diagonal()) for gram in (k, m))
    return hsic(k, m) / np.sqrt(hsic(k, k) * hsic(m, m))
