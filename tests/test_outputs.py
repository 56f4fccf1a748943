"""The owner of output files and folders."""

import errno
import random
from pathlib import Path

import pytest
from helpers import put

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.files import write_text
from nas_mask.base.outputs import LEDGER_FILE, OccupiedError, Output, OutputFile

pytestmark = pytest.mark.quick


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER_FILE)
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def publish(folder, files, kind="export"):
    with Output(folder, kind, files).staging() as scratch:
        for name, text in files.items():
            write_text(scratch / name, text)


@pytest.mark.parametrize("seed", range(20))
def test_results_are_replaced_whole_and_the_users_files_never(seed, tmp_path):
    generator, names = random.Random(seed), ["a", "b", "c", "sub/a", "sub/deep/b", "other/c"]
    users, results = {}, {"export": {}, "predict": {}}
    for turn in range(25):
        name, kind = generator.choice(names), generator.choice(list(results))
        if (action := generator.random()) < 0.15:
            users[name] = put(tmp_path / name, f"mine {turn}").read_text()
        elif action < 0.5:
            (tmp_path / name).unlink(missing_ok=True)
            for held in (users, *results.values()):
                held.pop(name, None)
        else:
            new = dict.fromkeys(generator.sample(names, 2), f"{kind} {turn}")
            taken = {n for other, held in results.items() if other != kind for n in held}
            try:
                publish(tmp_path, new, kind)
                assert not new.keys() & (users.keys() | taken)
                results[kind] = new
            except OccupiedError:
                assert users or new.keys() & taken
        assert contents(tmp_path) == results["export"] | results["predict"] | users


@pytest.mark.parametrize("failing", range(1, 7))
def test_a_fault_at_any_move_leaves_the_old_result(failing, tmp_path, monkeypatch):
    publish(tmp_path, old := {"a": "old", "b": "old", "sub/c": "old"})
    replace, moves = Path.replace, []

    def faulty(source, target):
        moves.append(source)
        if len(moves) == failing:
            raise OSError(errno.ENOSPC, "No space left")
        return replace(source, target)

    staging = Output(tmp_path, "export").staging()
    scratch = staging.__enter__()
    put(scratch / "a", "new")
    put(scratch / "d", "new")
    monkeypatch.setattr(Path, "replace", faulty)
    with pytest.raises(DiskError, match="No space left"):
        staging.__exit__(None, None, None)
    assert contents(tmp_path) == old
    publish(tmp_path, {"a": "newer"})
    assert {path.name for path in tmp_path.iterdir()} == {"a", LEDGER_FILE}


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    def write():
        with OutputFile(tmp_path / "a.csv", "front").writing() as scratch:
            put(scratch, "ours")
            put(tmp_path / "a.csv", "theirs")

    with pytest.raises(OccupiedError, match=r"a\.csv"):
        write()
    assert contents(tmp_path) == {"a.csv": "theirs"}


def test_links_inputs_and_files_as_folders_are_refused(tmp_path):
    publish(tmp_path / "out", {"a": "ours"})
    (tmp_path / "link").symlink_to(tmp_path / "out/a")
    with pytest.raises(OccupiedError, match="is an input"):
        Output(tmp_path / "out", "export", inputs=[tmp_path / "link"])
    (tmp_path / "out/b").symlink_to(tmp_path / "nothing")
    with pytest.raises(OccupiedError, match="out/b"):
        Output(tmp_path / "out", "export", ["b"])
    with pytest.raises(UserError, match="out/a: is not a folder"):
        Output(tmp_path / "out/a/more", "export")


def test_failed_work_leaves_no_folder_and_killed_work_is_cleared_away(tmp_path):
    with pytest.raises(ZeroDivisionError), Output(tmp_path / "a/b", "export").staging():
        _ = 1 / 0
    assert not list(tmp_path.iterdir())
    put(tmp_path / ".nas-mask-staging-dead/new/half", "")
    with Output(tmp_path, "predict").staging() as alive:
        put(alive / "b", "second")
        publish(tmp_path, {"a": "first"})
    assert contents(tmp_path) == {"a": "first", "b": "second"}
