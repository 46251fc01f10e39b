"""The cache of a model's features: one Parquet file, written in batches and read in pieces."""
