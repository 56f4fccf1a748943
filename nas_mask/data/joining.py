"""Several datasets as one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nas_mask.data.assemble import similar_classes
from nas_mask.data.dataset import SPLIT_ORDER, Dataset


def join(parts: Sequence[Dataset], root: Path) -> Dataset:
    """Classes of one name are one class. Each part keeps the splits that it has on disk."""
    classes = tuple(dict.fromkeys(name for part in parts for name in part.classes))
    numbers = {name: number for number, name in enumerate(classes)}
    names: list[str] = []
    for part in parts:
        name = part.root.name or "source"
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    named = list(zip(names, parts, strict=True))
    problems = [
        problem._replace(file=name if problem.file == "." else f"{name}/{problem.file}")
        for name, part in named
        for problem in part.problems
        if problem.kind != "similar class names"
    ]
    columns: dict[str, Any] = {
        column: np.concatenate([getattr(part, column) for part in parts])
        for column in ("sizes", "digests", "thumbnails", "given_splits", "boxes", "standing")
    }
    given, labelled = columns["given_splits"], [set(part.classes) for part in parts]
    return Dataset(
        root=root,
        folders=tuple(str(part.root) for part in parts),
        format=" + ".join(part.format for part in parts),
        classes=classes,
        files=tuple(f"{name}/{file}" for name, part in named for file in part.files),
        problems=(*problems, *similar_classes(classes)),
        splits={SPLIT_ORDER[role]: np.flatnonzero(given == role) for role in np.unique(given)},
        starts=np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum(),
        labels=np.concatenate([np.array([numbers[n] for n in p.classes])[p.labels] for p in parts]),
        sources=np.repeat(np.arange(len(parts), dtype=np.int16), [len(p.files) for p in parts]),
        source_classes=np.array([[name in own for name in classes] for own in labelled]),
        coco_ids=np.full(len(given), ""),
        **columns,
    )
