"""Unpacks a zipped dataset into the cache, once."""

import lzma
import os
import shutil
import stat
import time
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from nas_mask.base.errors import DiskError, UserError
from nas_mask.base.machine import cache_dir
from nas_mask.base.values import DIGEST_GLOB, digest
from nas_mask.data.readers.listing import split_named
from nas_mask.data.readers.tree import MAX_DEPTH, USUAL_FOLDERS

GIB = 2**30
MAX_MEMBERS = 2_000_000
MAX_BYTES = 500 * GIB
MAX_RATIO = 100  # of what unpacks to over a GiB
_KEEP_SECONDS = 30 * 86400
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError)

Members = dict[str, zipfile.ZipInfo]


def unzipped(path: Path) -> Path:
    """The dataset's folder. It is named by the zip's content, and made whole if files are gone."""
    try:
        with _open(path) as archive:
            members = _members(archive, path)
            name = digest([(name, info.CRC, info.file_size) for name, info in members.items()])
            home = cache_dir() / f"unzipped-{name}"
            folder = home / path.stem.lstrip(".")
            with FileLock(f"{home}.lock"):
                _remove_unused(home)
                _unpack(archive, members, folder)
                os.utime(home)
    except (*_DAMAGE, OSError) as error:
        raise UserError(
            f"{path}: is not a zip file, or is cut short or damaged ({error})"
        ) from error
    except NotImplementedError as error:
        raise UserError(f"{path}: cannot be unpacked here ({error}); unpack it first") from error
    # Zipping a folder wraps it; inside, paths are those of the folder itself.
    wrapper = os.path.commonpath([os.path.dirname(name) for name in members])
    for part in Path(wrapper).parts:
        if part.lower() in USUAL_FOLDERS or (part.isalpha() and split_named(part)):
            break
        folder /= part
    return folder


def _open(path: Path) -> zipfile.ZipFile:
    try:  # macOS writes UTF-8 names without saying so
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _members(archive: zipfile.ZipFile, path: Path) -> Members:
    """The files to unpack, by safe relative name."""
    infos = archive.infolist()
    total = sum(info.file_size for info in infos)
    if len(infos) > MAX_MEMBERS or total > min(
        MAX_BYTES, max(GIB, MAX_RATIO * path.stat().st_size)
    ):
        raise UserError(
            f"{path}: is past the limit of {MAX_MEMBERS:,} files, {MAX_BYTES // GIB} GiB, or "
            f"{MAX_RATIO} times its own size; unpack it first"
        )
    members: Members = {}
    for info in infos:
        written = info.filename.replace("\\", "/")
        parts = [part for part in written.split("/") if part not in ("", ".")]
        if ".." in parts or len(parts) > MAX_DEPTH or stat.S_ISLNK(info.external_attr >> 16):
            cause = "is a link, leads out of the zip, or lies too deep"
            raise UserError(f"{path}: '{info.filename[:200]}' {cause}; zip the files themselves")
        hidden = any(part.startswith(".") or part == "__MACOSX" for part in parts)
        if not parts or hidden or written.endswith("/"):
            continue
        if info.flag_bits & 1:
            raise UserError(f"{path}: needs a password; unpack it first")
        if members.setdefault("/".join(parts), info).CRC != info.CRC:
            raise UserError(f"{path}: holds two different files called '{info.filename}'")
    if not members:
        raise UserError(f"{path}: holds no files")
    return members


def _unpack(archive: zipfile.ZipFile, members: Members, folder: Path) -> None:
    def size(name: str) -> int:
        with suppress(OSError):
            return os.stat(f"{folder}/{name}").st_size
        return -1

    missing = {name: info for name, info in members.items() if size(name) != info.file_size}
    needed = sum(info.file_size for info in missing.values())
    advice = "choose another disk with --cache-dir, or unpack it yourself"
    if needed > shutil.disk_usage(cache_dir()).free:
        cause = f"unpacking {archive.filename} needs {needed / GIB:.1f} GiB, more than is free"
        raise DiskError(f"{cache_dir()}: {cause}; {advice}")
    scratch = folder.parent / ".partial"
    for name, info in missing.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(info) as packed, open(scratch, "wb") as file:
                shutil.copyfileobj(packed, file)
            scratch.replace(folder / name)
        except OSError as error:
            cause = f"'{name[:200]}' cannot be unpacked into {cache_dir()}"
            raise DiskError(f"{archive.filename}: {cause} ({error.strerror}); {advice}") from error


def _remove_unused(wanted: Path) -> None:
    for home in cache_dir().glob(f"unzipped-{DIGEST_GLOB}/"):
        with suppress(OSError):
            if home != wanted and home.stat().st_mtime < time.time() - _KEEP_SECONDS:
                shutil.rmtree(home)
