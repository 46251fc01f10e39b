"""Readers for users' files, and the one prepared form that they all lead to."""
