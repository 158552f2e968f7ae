import pytest

from plantwatch_export.history import ReadOptions, read_history


@pytest.fixture
def save(tmp_path):
    def save(content, name="history.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda content, **options: read_history(save(content), ReadOptions(**options))
