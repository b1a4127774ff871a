import os
import stat

import pytest

import fastmlr as fm
from fastmlr.paths import replacing

pytestmark = pytest.mark.process
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, modes and named pipes")


def test_an_error_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    with pytest.raises(KeyError), replacing(path) as file:
        file.write(b"new")
        raise KeyError
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize("name", ["absent/a", ".", "a\0b"])
def test_what_cannot_be_written(tmp_path, name):
    with pytest.raises(fm.FastmlrError), replacing(tmp_path / name):
        pass


@posix_only
def test_a_link_and_a_mode_survive(tmp_path):
    private = tmp_path / "private"
    private.touch(0o600)
    (tmp_path / "link").symlink_to(private)
    with replacing(tmp_path / "link") as file:
        file.write(b"new")
    assert private.read_bytes() == b"new"
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as file:
        file.write(b"new")
    assert os.read(reader, 9) == b"new"
    os.close(reader)
