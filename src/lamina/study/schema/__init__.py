"""The study language: one file for each part of a study file."""
