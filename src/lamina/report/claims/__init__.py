"""The `claims` and `ablation` tables: figures are read, given an interval over seeds and rows, and judged."""
