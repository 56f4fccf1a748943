"""Tells which images are frames of one video, by their names and by how alike they look."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from nas_mask.data.dataset import Dataset
from nas_mask.data.duplicates import roboflow_name, unit_shapes
from nas_mask.data.readers.listing import split_named
from nas_mask.data.readers.tree import USUAL_FOLDERS, folder_of, stem

_MIN_CORRELATION = 0.75
# Each gives the clip's name before and after the frame's number.
_OF_A_VIDEO = re.compile(
    r"(.*[._-](?:mp4|mov|avi|mkv|webm|m4v|mts|mpg|wmv))[^a-z\d]\D*(\d{1,18})()"
)
_CALLED_A_FRAME = re.compile(r"(.*?)(?<![a-z])(?:frame|frm)s?[ _.-]*(\d{1,18})(.*)")
_NUMBERED = re.compile(r"(.*\D|)(\d{1,18})(\D*)$")
# What Label Studio and Roboflow add to a name.
_TOOL_MARKS = re.compile(r"^(?=\d*[a-f])[0-9a-f]{8}-|_(?:jpe?g|png)$")
_SAYS_NOTHING = re.compile(r"[\W_]*(?:img|image|out|output)?[\W_]*")


class Frame(NamedTuple):
    clip: str
    number: int


def find_frames(dataset: Dataset) -> list[Frame | None]:
    """Each image's clip and place in it, or None for a photograph.

    A name can say so (`walk_frame_12`, `walk_mp4-12`). Any other numbered series is a clip if most
    of its images are much like the next, and more so than the set's images are in general.
    """
    frames: list[Frame | None] = [None] * len(dataset.files)
    series = defaultdict(list)
    for image, file in enumerate(dataset.own_names):
        name = _TOOL_MARKS.sub("", (roboflow_name(file) or stem(file)).lower())
        if match := _OF_A_VIDEO.match(name) or _CALLED_A_FRAME.match(name):
            frames[image] = Frame(_clip_name(match[1] + match[3], file), int(match[2]))
        elif match := _NUMBERED.match(name):
            series[folder_of(file), match[1] + match[3]].append((int(match[2]), image))
    shapes = unit_shapes(dataset.thumbnails)
    one, other = np.random.default_rng(0).integers(len(shapes), size=(2, 2000))
    usual = np.percentile(np.einsum("ij,ij->i", shapes[one], shapes[other]), 25)
    for (_, name), members in series.items():
        # Twins of one upload share a number, and say nothing about the next image.
        ordered = [image for _, image in sorted(dict(members).items())]
        if len(ordered) > 1:
            likeness = np.median(np.einsum("ij,ij->i", shapes[ordered[1:]], shapes[ordered[:-1]]))
            if likeness > max(_MIN_CORRELATION, (1 + usual) / 2):
                clip = _clip_name(name, dataset.own_names[ordered[0]])
                for number, image in members:
                    frames[image] = Frame(clip, number)
    return frames


def _clip_name(name: str, file: str) -> str:
    """Where the file's name tells no clip from another, its folders do."""
    if not _SAYS_NOTHING.fullmatch(name):
        return name
    folders = folder_of(file).lower().split("/")
    return "/".join(f for f in folders if f not in USUAL_FOLDERS and not split_named(f)) + "/"
