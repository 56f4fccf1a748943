"""Where the Optuna study lives: a journal in the run's folder, or PostgreSQL."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock
from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from nas_mask.base.errors import DiskError, UserError, import_extra
from nas_mask.base.nfs import exists_now
from nas_mask.jobs.launcher import STORAGE_VARIABLE

JOURNAL_FILE = "journal.log"
_TAIL_BYTES = 1 << 16


def _parse(url: str) -> URL:
    try:
        parsed = make_url(url.strip())
    except (ArgumentError, ValueError):
        raise UserError(
            "--storage must look like postgresql://user:password@host/database"
        ) from None
    if not parsed.drivername.startswith("postgres"):
        raise UserError(
            "--storage takes a postgresql:// URL. SQLite hands one trial to several workers; "
            "leave --storage out to use the run's journal file"
        )
    if "@" in (parsed.host or ""):
        raise UserError("--storage: write an @ in the password as %40")
    return parsed.set(drivername="postgresql+psycopg")


def without_password(url: str) -> str:
    parsed = _parse(url).difference_update_query(["password", "sslpassword"])
    return parsed._replace(drivername="postgresql", password=None).render_as_string()


def full_url(stored: str | None, given: str | None) -> str | None:
    """The URL to connect to. The password comes from the argument, the environment or ~/.pgpass."""
    if stored is None:
        return None
    offered = given or os.environ.get(STORAGE_VARIABLE)
    return offered or stored


@contextmanager
def storage_errors(url: str | None, folder: Path) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, StorageInternalError) as error:
        cause = str(getattr(error, "orig", None) or error).splitlines()[0]
        raise UserError(
            f"{without_password(url or '')}: {cause}. A password can be given in --storage, "
            f"{STORAGE_VARIABLE}, PGPASSWORD or ~/.pgpass"
        ) from None
    except OSError as error:
        raise DiskError(f"{folder / JOURNAL_FILE}: cannot be written ({error.strerror})") from error


def open_storage(url: str | None, folder: Path) -> BaseStorage:
    """Call this, and use the storage, under the run's lock."""
    if url:
        import_extra("psycopg", "postgres")
        address = _parse(url).render_as_string(hide_password=False)
        options = {"pool_pre_ping": True, "connect_args": {"connect_timeout": 20}}
        return RDBStorage(address, engine_kwargs=options)
    mend_journal(folder)
    # Optuna never breaks a dead worker's lock on a relative path.
    path = str(folder.absolute() / JOURNAL_FILE)
    return JournalStorage(JournalFileBackend(path, JournalFileSymlinkLock(path, grace_period=3)))


def mend_journal(folder: Path) -> None:
    """Drops the half line that a killed worker left; appending to it would ruin the study."""
    path = folder / JOURNAL_FILE
    if exists_now(path):
        with path.open("r+b") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            tail = file.read()
            if not tail.endswith(b"\n"):
                file.truncate(start + tail.rfind(b"\n") + 1)
    # Holding the run's lock, we know that this one is stale. A copied run may carry one too.
    path.with_name(f"{JOURNAL_FILE}.lock").unlink(missing_ok=True)
