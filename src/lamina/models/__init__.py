"""The layered-model interface, and one file for each family of models."""
