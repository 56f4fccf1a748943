"""An NFS client's two habits, put on one local folder: it caches "no such file", and gives ESTALE.

A missing name stays missing for a minute, unless this node makes it or opens its folder. The cache
is itself a folder, so that a node's processes share it as they would the kernel's.
"""

import builtins
import errno
import hashlib
import io
import os
import random
import re
import time
from contextlib import suppress
from pathlib import Path

_stat, _listdir, _mkdir, _os_open = os.stat, os.listdir, os.mkdir, os.open
# Leases and JSON files, but not a writer's own scratch files.
_SHARED = re.compile(r"/open/(?!\.[0-9a-f]{8}\.)[^/]+$|/[^./][^/]*\.json$")


def node_environment(root, home, stale):
    """For a command that is to see `root` through a client of its own, kept in `home`."""
    home.mkdir(exist_ok=True)
    arguments = (str(root), str(home), stale)
    (home / "sitecustomize.py").write_text(f"import fake_nfs\nfake_nfs.mount(*{arguments!r})\n")
    paths = [home, Path(__file__).parent, os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}


def injected(home):
    """How often the node was told that an existing file is missing, and got ESTALE."""
    events = (home / "events").read_text() if (home / "events").exists() else ""
    return events.count("m"), events.count("s")


def mount(root, home, stale, patch=setattr):
    """`stale` is the chance of ESTALE at each use of a file that other nodes replace or remove."""
    root, dice = str(root), random.SystemRandom()

    def note(event):
        file = _os_open(f"{home}/events", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.write(file, event)
        os.close(file)

    def notes_on(folder):
        return f"{home}/{hashlib.md5(os.fsencode(folder)).hexdigest()}"

    def marker(path):
        return f"{notes_on(os.path.dirname(path))}/{os.path.basename(path)}"

    def forget(folder, names):
        for name in names:
            with suppress(OSError):
                os.unlink(f"{notes_on(folder)}/{name}")

    def look_up(path):
        if path == root:
            return
        look_up(os.path.dirname(path))
        cached, exists = False, os.access(path, os.F_OK)
        with suppress(OSError):
            cached = _stat(marker(path)).st_mtime > time.time() - 60
        if cached and exists:
            note(b"m")
        if not cached and not exists:
            with suppress(FileExistsError):
                _mkdir(os.path.dirname(marker(path)))
            os.close(_os_open(marker(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        if cached or not exists:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    def wrap(real, makes=lambda *rest: False, opens=True):
        def call(*arguments, **options):
            given = arguments[real is os_replace] if arguments else None
            if not isinstance(given, str | Path) or options.get("dir_fd"):
                return real(*arguments, **options)
            if not ((path := os.path.abspath(given)) + "/").startswith(root + "/"):
                return real(*arguments, **options)
            folder, name = os.path.split(path)
            if makes(*arguments[1:], *[options.get("mode", "r")][: len(arguments) < 2]):
                forget(folder, [name])
                return real(*arguments, **options)
            look_up(path)
            if opens and os.access(f"{path}/.", os.F_OK):
                with suppress(OSError):
                    forget(path, _listdir(notes_on(path)))
            elif _SHARED.search(path) and dice.random() < stale:
                note(b"s")
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE), path)
            return real(*arguments, **options)

        return call

    os_replace = os.replace
    opening = wrap(io.open, lambda mode, *rest: bool(set(mode) & set("wax")))
    patch(io, "open", opening)
    patch(builtins, "open", opening)
    patch(os, "open", wrap(os.open, lambda flags, *rest: flags & os.O_CREAT))
    for name in ("mkdir", "replace"):
        patch(os, name, wrap(getattr(os, name), lambda *rest: True))
    for name in ("stat", "utime", "listdir", "scandir"):
        patch(os, name, wrap(getattr(os, name), opens=name in ("listdir", "scandir")))
