"""The version of every stored file, and the one path by which older ones are brought up to date.

A file is upgraded as it is read, so an old run opens from a read-only disk too. A new field
needs no step here, as long as its default means what older files did.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

from nas_mask.base.errors import UserError
from nas_mask.base.files import file_digest, read_json, write_json
from nas_mask.base.nfs import exists_now
from nas_mask.base.values import Value

Content = dict[str, Any]

# Up to version 0.4, a pretrained backbone was trained like any other.
_WHOLE_BACKBONE_TRAINS = {"backbone_lr": 1.0, "frozen_stride": 0}


def _unchanged(content: Content) -> Content:
    return content


def _run_without_shipped_spaces(run: Content) -> Content:
    run.pop("shipped", None)
    return run | {"has_ledger": False}


def _run_with_pretrained_recipe(run: Content) -> Content:
    space = run.get("experiment", {}).get("space")
    if isinstance(space, dict):
        choices = [fields for axis in space["axes"].values() for fields in axis.values()]
        if any(fields.get("pretrained") for fields in (space["base"], *choices)):
            space["base"] |= _WHOLE_BACKBONE_TRAINS
    return run


def _job_with_pretrained_recipe(job: Content) -> Content:
    spec = job.get("spec", {})
    if spec.get("architecture", {}).get("pretrained"):
        spec["recipe"] |= _WHOLE_BACKBONE_TRAINS
    return job


def _job_with_spec_and_kind(job: Content) -> Content:
    def take(*names: str) -> Content:
        return {name: job.pop(name) for name in names if name in job}

    spec = take(
        "architecture", "recipe", "seed", "steps", "seconds", "ranks", "dataset", "train_on"
    )
    if job.get("init") and Path(job["init"]).is_file():
        spec["init"] = file_digest(job["init"])
    stop_at = job.pop("stop_at", None)
    return job | {
        "kind": "full" if stop_at is None else "rung" if stop_at else "measure",
        "rung_steps": stop_at or None,
        "spec": spec,
        "limits": take("max_latency", "max_params", "calibration_ms"),
        "data_settings": None,
    }


def _result_with_typed_failure(result: Content) -> Content:
    by_wording = {
        "diverged": "diverged",
        "out of memory": "out_of_memory",
        "timed out": "timed_out",
        "was killed": "killed",
    }
    cause = str(result.get("cause"))
    failure = next((kind for words, kind in by_wording.items() if cause.startswith(words)), "error")
    return result | {"failure": failure if result.get("state") == "failed" else None}


def _comparison_with_narrow_intervals(comparison: Content) -> Content:
    """They were a bootstrap over seeds. `load_comparison` judges anew, from the trainings."""
    return comparison | {"narrow_intervals": True}


# The steps from version 1 on, so today's version is one more than their number.
MIGRATIONS: dict[str, list[Callable[[Content], Content]]] = {
    "run": [_unchanged, _run_without_shipped_spaces, _run_with_pretrained_recipe, _unchanged],
    "job": [_job_with_spec_and_kind, _job_with_pretrained_recipe, _unchanged, _unchanged],
    "result": [_result_with_typed_failure],
    "comparison": [_comparison_with_narrow_intervals],
    "budget": [],
    "checkpoint": [],
}


def version_of(kind: str) -> int:
    return 1 + len(MIGRATIONS[kind])


def upgrade(kind: str, content: Any, path: Path) -> Content:
    """A file's content in today's form, without its version."""
    version = content.pop("format", 1) if isinstance(content, dict) else None
    if not isinstance(version, int) or version < 1:
        raise UserError(f"{path}: is not a nas-mask {kind} file")
    if version > version_of(kind):
        raise UserError(f"{path}: has format {version}; upgrade nas-mask to read it")
    for step in MIGRATIONS[kind][version - 1 :]:
        content = step(content)
    return dict(content)


class Stored(Value):
    """A value that a folder keeps as `KIND.json`, with its version."""

    KIND: ClassVar[str]

    def save(self, folder: Path) -> None:
        content = {"format": version_of(self.KIND), **self.to_json()}
        write_json(folder / f"{self.KIND}.json", content)

    @classmethod
    def load(cls, folder: Path) -> Self:
        path = folder / f"{cls.KIND}.json"
        return cls.parse(upgrade(cls.KIND, read_json(path), path), path)

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        return cls.load(folder) if exists_now(folder / f"{cls.KIND}.json") else None
