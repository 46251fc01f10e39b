"""The `claims` table: each claim's figures are read, given an interval over seeds, and judged."""
