"""Decoding, storing and batching. One file for each kind of input; none imports torch."""
