from tests.tasks.conftest import study  # noqa: F401
