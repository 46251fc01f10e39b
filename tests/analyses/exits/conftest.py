from tests.analyses.exits.fixtures import separate, texts  # noqa: F401
