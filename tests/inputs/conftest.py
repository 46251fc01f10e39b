from tests.data.conftest import bench  # noqa: F401
