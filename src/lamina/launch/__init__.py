"""One launch of Snakemake on a frozen plan: its folder, its config, its rules' inputs, and what the terminal shows."""
