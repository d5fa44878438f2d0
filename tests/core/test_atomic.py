import errno
import os
import stat

import pytest

from nearkin.core.atomic import replace_atomically
from tests.subprocesses import run_python

requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def existing_file(tmp_path):
    path = tmp_path / "result.csv"
    path.write_text("old")
    return path


def test_file_is_replaced_only_when_write_completes(existing_file):
    with replace_atomically(existing_file) as temporary:
        temporary.write_text("new")
        assert temporary.suffix == ".csv"
        assert existing_file.read_text() == "old"
    assert existing_file.read_text() == "new"
    assert list(existing_file.parent.iterdir()) == [existing_file]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_exception_leaves_only_existing_file(existing_file, error):
    def write_and_raise():
        with replace_atomically(existing_file) as temporary:
            temporary.write_text("ne")
            raise error

    with pytest.raises(error):
        write_and_raise()
    assert existing_file.read_text() == "old"
    assert list(existing_file.parent.iterdir()) == [existing_file]


def test_killed_process_leaves_existing_file(existing_file):
    script = (
        "import os, sys; from nearkin.core.atomic import replace_atomically\n"
        "with replace_atomically(sys.argv[1]) as path: path.write_text('ne'); os._exit(9)"
    )
    assert run_python("-c", script, existing_file, check=False).returncode == 9
    assert existing_file.read_text() == "old"


@requires_posix
def test_temporary_file_is_private_and_permissions_are_restored(existing_file):
    existing_file.chmod(0o640)
    with replace_atomically(existing_file) as temporary:
        assert stat.S_IMODE(temporary.stat().st_mode) == 0o600
    assert stat.S_IMODE(existing_file.stat().st_mode) == 0o640


def test_new_file_gets_default_permissions(existing_file):
    new_file = existing_file.with_name("n" * 250)
    with replace_atomically(new_file):
        pass
    assert new_file.stat().st_mode == existing_file.stat().st_mode


@requires_posix
def test_symlink_is_followed(existing_file):
    link = existing_file.with_name("latest")
    link.symlink_to(existing_file)
    with replace_atomically(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert existing_file.read_text() == "new"


@requires_posix
def test_pipe_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with replace_atomically(pipe) as path:
        assert path == pipe
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("name", "error"), [("missing/out.csv", FileNotFoundError), ("", IsADirectoryError)]
)
def test_errors_name_requested_path(tmp_path, name, error):
    with pytest.raises(error) as exception_info, replace_atomically(tmp_path / name):
        pass
    assert exception_info.value.filename == str(tmp_path / name)


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="chown needs root")
@pytest.mark.parametrize(
    ("may_set", "expected"),
    [
        (lambda uid, gid: True, (4001, 4002, 0o664)),
        (lambda uid, gid: uid == -1, (0, 4002, 0o664)),
        (lambda uid, gid: False, (0, 0, 0o644)),
    ],
    ids=["root", "group member", "outside the group"],
)
def test_ownership_is_restored_as_far_as_permitted(existing_file, monkeypatch, may_set, expected):
    def change_owner(descriptor, uid, gid):
        if not may_set(uid, gid):
            raise PermissionError(errno.EPERM, "not permitted")
        os.chown(descriptor, uid, gid)

    os.chown(existing_file, 4001, 4002)
    existing_file.chmod(0o664)
    monkeypatch.setattr(os, "fchown", change_owner)
    with replace_atomically(existing_file):
        pass
    status = existing_file.stat()
    assert (status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)) == expected


def test_extended_attributes_are_retained(existing_file):
    try:
        os.setxattr(existing_file, "user.origin", b"survey")
    except AttributeError, OSError:
        pytest.skip("needs extended attributes")
    with replace_atomically(existing_file):
        pass
    assert os.getxattr(existing_file, "user.origin") == b"survey"


@requires_posix
def test_directory_is_synced_after_rename(existing_file, monkeypatch):
    calls = []

    def record_sync(descriptor):
        calls.append((os.fstat(descriptor).st_ino, existing_file.read_text()))

    monkeypatch.setattr(os, "fsync", record_sync)
    with replace_atomically(existing_file) as temporary:
        temporary.write_text("new")
    file_inode = existing_file.stat().st_ino
    assert calls == [(file_inode, "old"), (existing_file.parent.stat().st_ino, "new")]
