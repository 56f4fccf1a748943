"""The owner of every file and folder that a user names for output.

A hidden ledger in each folder holds the digests of what nas-mask wrote there. Only a file that
still matches it is ever replaced or removed. Anything else in the way is refused before any work.
"""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.files import file_digest, read_json, write_json
from nas_mask.base.signals import StopRequest

LEDGER_FILE = ".nas-mask.json"
_STAGING_PREFIX = ".nas-mask-staging-"

Files = dict[str, list[str]]  # a path within the folder -> the digests that it may have


class OccupiedError(UserError):
    """A file that is not ours to replace lies where a result should go."""


class Output:
    """One result in a folder, such as an export. A new one of its `kind` replaces it whole.

    Making it checks that `names` can be written, and that none of `inputs` would be lost.
    """

    _mend = "Move it away, or choose another --out"

    def __init__(
        self,
        folder: Path | str,
        kind: str,
        names: Iterable[Path | str] = (),
        inputs: Iterable[Path | str] = (),
    ) -> None:
        self.folder, self._kind = Path(folder), kind
        self._digests: dict[tuple[int, int, int], str] = {}
        with self._writing_errors():
            existing = next(p for p in (self.folder, *self.folder.parents) if os.path.lexists(p))
            if not existing.is_dir():
                raise UserError(f"{existing}: is not a folder")
            if not os.access(existing, os.W_OK | os.X_OK):
                raise DiskError(f"{existing}: cannot be written (Permission denied)")
            with _locked(existing):  # another worker may be replacing the same file
                earlier = self._check(self._ledger(), map(str, names))
        replaced = {os.path.realpath(self.folder / name) for name in earlier}
        for path in inputs if replaced else ():
            if os.path.realpath(path) in replaced:
                raise OccupiedError(f"{path}: is an input, and would be replaced. {self._mend}")

    def earlier_files(self) -> list[Path]:
        """Those of the result that the folder holds now."""
        return [self.folder / name for name in self._ledger().get(self._kind, {})]

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields an empty folder. Its files become the result if the block ends without error."""
        missing = [p for p in (self.folder, *self.folder.parents) if not p.exists()]
        with self._writing_errors(), ExitStack() as stack:
            stack.callback(_remove_empty, missing)
            self.folder.mkdir(parents=True, exist_ok=True)
            with _locked(self.folder):
                _remove_abandoned(self.folder)
                scratch = Path(tempfile.mkdtemp(prefix=_STAGING_PREFIX, dir=self.folder))
                stack.callback(shutil.rmtree, scratch, ignore_errors=True)
                stack.enter_context(_locked(scratch))
            (new := scratch / "new").mkdir()
            yield new
            with _locked(self.folder), StopRequest() as stop:
                self._commit(new, scratch / "old")
            stop.pass_on()

    def _commit(self, new: Path, old: Path) -> None:
        staged = [path for path in sorted(new.rglob("*")) if path.is_file()]
        files = {str(path.relative_to(new)): [self._digest(path)] for path in staged}
        ledger = self._ledger()
        earlier = self._check(ledger, files)
        for other in ledger.values():  # which may still list a file that the user has removed
            for name in files.keys() & other.keys():
                del other[name]
        # Written ahead of the moves, so that after a crash either version is known as ours.
        both = {n: earlier.get(n, []) + files.get(n, []) for n in {*earlier, *files}}
        write_json(self.folder / LEDGER_FILE, ledger | {self._kind: both}, indent=None)
        # The old files all leave before a new one comes, so that two results never lie mixed.
        moves = [(self.folder / name, old / name) for name in earlier if len(both) > 1]
        moves += [(new / name, self.folder / name) for name in files]
        with ExitStack() as undo:
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()
        emptied = {self.folder / up for name in earlier for up in Path(name).parents[:-1]}
        _remove_empty(sorted(emptied, reverse=True))
        if both.keys() != files.keys():
            with suppress(DiskError):  # the longer ledger is true as well
                write_json(self.folder / LEDGER_FILE, ledger | {self._kind: files}, indent=None)

    def _check(self, ledger: dict[str, Files], names: Iterable[str]) -> Files:
        """Raises if a file is in the way. Returns what is left of the earlier result."""
        known, earlier = ledger.get(self._kind, {}), {}
        for name in dict.fromkeys([*known, *names]):
            path = self.folder / name
            if not os.path.lexists(path):
                continue
            if name not in known:
                ours = any(name in files for files in ledger.values())
                cause = "belongs to another result" if ours else "is not known as nas-mask's own"
                raise OccupiedError(f"{path}: {cause}, and would be replaced. {self._mend}")
            if path.is_symlink() or not path.is_file() or self._digest(path) not in known[name]:
                raise OccupiedError(f"{path}: has changed since nas-mask wrote it. {self._mend}")
            earlier[name] = [self._digest(path)]
        return earlier

    def _ledger(self) -> dict[str, Files]:
        path = self.folder / LEDGER_FILE
        ledger = read_json(path) if os.path.lexists(path) else {}
        if not isinstance(ledger, dict) or not all(map(_stays_inside, ledger.values())):
            raise UserError(f"{path}: is damaged. {self._mend}")
        return ledger

    def _digest(self, path: Path) -> str:
        stat = path.stat()
        version = (stat.st_ino, stat.st_size, stat.st_ctime_ns)
        if version not in self._digests:
            self._digests[version] = file_digest(path)
        return self._digests[version]

    @contextmanager
    def _writing_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DiskError(f"{self.folder}: cannot be written ({error.strerror})") from error
        except DiskError as error:  # it names a staged file, which the user will never see
            if _STAGING_PREFIX not in str(error):
                raise
            head, _, tail = str(error).partition(_STAGING_PREFIX)
            raise DiskError(head + tail.partition("/new/")[2]) from error


class OutputFile(Output):
    """A result that is one file, such as that of `--csv`."""

    _mend = "Move it away, or name another output"

    def __init__(self, path: Path | str, kind: str) -> None:
        self.path = Path(path)
        super().__init__(self.path.parent, f"{kind}:{self.path.name}", [self.path.name])

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a path with the same name, to be written in the file's place."""
        with self.staging() as scratch:
            yield scratch / self.path.name

    @staticmethod
    def adopt(path: Path, kind: str) -> None:
        """Enters a file, if there is one, that is known to be ours but is older than the ledger."""
        ledger = path.with_name(LEDGER_FILE)
        with _locked(path.parent):
            if path.is_file():
                entry = {f"{kind}:{path.name}": {path.name: [file_digest(path)]}}
                write_json(ledger, entry | (read_json(ledger) if ledger.exists() else {}), None)


def refuse_occupied(folder: Path, names: Iterable[str]) -> None:
    """For a folder that is about to become a run or a training, which keeps `names` for itself."""
    Output(folder, "work", names)


def _stays_inside(files: object) -> bool:
    return isinstance(files, dict) and not any(
        os.path.isabs(name) or ".." in name.split("/") for name in files
    )


@contextmanager
def _locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Locks the folder itself, so that no lock file is left among the user's."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError) if wait else nullcontext():  # some disks have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _remove_abandoned(folder: Path) -> None:
    """Staging folders of killed commands. A live command holds the lock on its own."""
    for scratch in folder.glob(f"{_STAGING_PREFIX}*"):
        with suppress(OSError), _locked(scratch, wait=False):
            shutil.rmtree(scratch)


def _remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
