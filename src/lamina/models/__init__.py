"""The layered-model interface, building and loading models, and preparing their input."""
