"""Thresholds by Learn then Test, with a fixed sequence of binomial tests."""

import math

from scipy.special import bdtr

from lamina.analyses.exits.rules import Policy, candidates
from lamina.analyses.exits.scored import Scored


def calibrate(rows: Scored, rule: str, risk: float, delta: float) -> Policy | None:
    """With probability 1 - `delta` over `rows`, it changes at most the share `risk` of the last layer's predictions.

    None means never to leave early.
    """
    kept = None
    for policy in candidates(rule, rows.depth):
        # A looser threshold may pass again by luck, and going on to find it would void the promise.
        if bdtr(rows.disagreements(policy), len(rows), risk) > delta:
            break
        kept = policy
    return kept


def rows_needed(risk: float, delta: float) -> int:
    """With fewer, not even a threshold that changes no prediction passes."""
    return math.ceil(math.log(delta) / math.log1p(-risk))


def why_unpromised(rows: int, rule: str, risk: float, delta: float) -> str:
    """Why `calibrate` gave None, and the cure."""
    promise = f"a risk bound of {risk:g} at {100 * (1 - delta):g}% confidence"
    cure = "hold out more with the data set's `split.validation`, or loosen the bound"
    if rows < (needed := rows_needed(risk, delta)):
        return f"too few calibration rows to promise {promise}: it takes {needed:,}, and there are {rows:,}; {cure}"
    return f"on {rows:,} calibration rows, not even the strictest {rule} threshold can promise {promise}; {cure}"
