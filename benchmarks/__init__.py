"""Speed and memory, as ratios measured side by side in one run: `python -m benchmarks [NAME...]`.

A benchmark is a module here with a function `run()` that yields `harness.Figure`s.
"""
