from tests.tasks.conftest import curves, study  # noqa: F401
