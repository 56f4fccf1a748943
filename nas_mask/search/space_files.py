"""Reads a space from YAML, and refuses a bad one before anything trains."""

import json
import random
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from nas_mask.base.errors import UserError, unknown
from nas_mask.base.values import (
    Count,
    Value,
    digest,
    is_nothing,
    listed,
    one_of,
    pick,
    plain,
    worded,
)
from nas_mask.base.yaml_files import read_yaml
from nas_mask.models.architecture import Architecture
from nas_mask.models.presets import PRESETS
from nas_mask.search.space import Choices, Fields, Space
from nas_mask.training.recipe import Recipe

_FIELDS = Architecture.model_fields | Recipe.model_fields
_PACKAGE = Path(__file__).parents[1]
# The wheel holds them inside the package; a checkout, beside it.
SHIPPED = next(
    p for p in (_PACKAGE / "search_spaces", _PACKAGE.parent / "search_spaces") if p.is_dir()
)
_BACKBONE_FIELDS = {"timm", "pretrained", "stem", "block", "widths", "depths"}
_MAX_EXTENDS = 16
_TRIES = 60


class _SpaceFile(Value):
    extends: str | None = None
    preset: Annotated[str, one_of("preset", PRESETS)] | None = None
    base: dict[str, Any] | None = None
    axes: dict[str, Any] | None = None
    when: dict[str, dict[str, Any]] | None = None
    start: dict[str, dict[str, Any]] | None = None
    max_params: Count | None = None
    fit_size: bool | None = None


def load_space(given: str | dict[str, Any] | None, beside: Path | None = None) -> Space:
    """A shipped space, a file, or a mapping. `beside` is the file that names it, if one does."""
    space = Space(base={}, axes={}, when={}, start={})
    for file, source in reversed(_chain(given, beside)):
        try:
            space = _extend(space, PRESETS[file.preset] if file.preset else {}, file)
        except ValueError as error:
            raise UserError(f"{source}: {error}") from error
    if not space.axes:
        raise UserError(f"{source}: has no axes to search")
    generator = random.Random(0)
    for axis, options in space.axes.items():
        for label in options:
            _check_reachable(space, axis, label, generator, source)
    return space


def written_digest(given: str | dict[str, Any] | None, beside: Path | None) -> str:
    """Of the user's own part of a space. A shipped one counts by its name alone."""
    parts: list[Any] = []
    for file, source in _chain(given, beside):
        if isinstance(source, Path) and source.parent == SHIPPED:
            return digest([*parts, source.stem])
        parts.append(json.dumps(file.model_dump(exclude={"extends"}, exclude_none=True)))
    return digest(parts)


def _chain(
    given: str | dict[str, Any] | None, beside: Path | None
) -> list[tuple[_SpaceFile, object]]:
    """A space and those that it extends in turn, each with where it came from."""
    chain: list[tuple[_SpaceFile, object]] = []
    given = "default" if given is None else given
    while given is not None:
        if isinstance(given, str):
            given = read_yaml(beside := _find(given, beside))
        if len(chain) > _MAX_EXTENDS:
            raise UserError(f"{beside}: extends itself, or more than {_MAX_EXTENDS} other spaces")
        chain.append((_SpaceFile.parse(given, beside or "space"), beside or "space"))
        given = chain[-1][0].extends or None
    return chain


def _find(name: str, beside: Path | None) -> Path:
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}
    if plain(name) in shipped:
        return shipped[plain(name)]
    path = (beside.parent if beside else Path()) / name.strip().replace("\\", "/")
    if not path.is_file():
        raise UserError(f"{path}: no such file, and an {unknown('space', name, shipped)}")
    return path


def _extend(parent: Space, preset: Fields, file: _SpaceFile) -> Space:
    axes = dict(parent.axes)
    for written, options in (file.axes or {}).items():
        known = [*axes, *_FIELDS]
        is_new_group = isinstance(options, dict) and plain(written) not in map(plain, known)
        axis = written.strip() if is_new_group else pick("axis", written, dict.fromkeys(known))
        try:
            axes[axis] = _options(axis, options, axes.get(axis, {}))
        except ValueError as error:
            raise ValueError(f"axis {axis}: {error}") from error
    base = _fields(preset) | _fields(file.base or {})
    if "backbone" in axes and axes["backbone"] is parent.axes.get("backbone"):
        axes["backbone"] = _suiting(axes["backbone"], base, axes, parent)
    when = dict(parent.when)
    for written, conditions in (file.when or {}).items():
        axis = pick("axis", written, axes)
        earlier = list(axes)[: list(axes).index(axis)]
        others = {pick(f"axis ahead of '{axis}'", key, earlier): v for key, v in conditions.items()}
        when[axis] = {o: [_label(o, one, axes[o]) for one in listed(v)] for o, v in others.items()}
    start = {
        name: _narrowed(point, axes)
        for name, point in parent.start.items()
        if not _has_lost_its_backbone(point, parent, axes)
    }
    if file.start is not None:
        start = {name: _point(point, axes) for name, point in file.start.items()}
    # Sizes that a space names are meant as they are, unless it says otherwise.
    inherits = parent.fit_size and axes["size"] is parent.axes["size"]
    fits = inherits if file.fit_size is None else file.fit_size
    return Space(
        base=parent.base | base,
        axes=axes,
        when=when,
        start=start,
        max_params=file.max_params or parent.max_params,
        fit_size=fits and "size" in axes,
    )


def _suiting(
    backbones: dict[str, Fields], base: Fields, axes: dict[str, dict[str, Fields]], parent: Space
) -> dict[str, Fields]:
    """A space that describes a backbone means that one, not an inherited timm model."""
    own = [options for axis, options in axes.items() if options is not parent.axes.get(axis)]
    named = {*base, *(name for options in own for fields in options.values() for name in fields)}
    if not named & _BACKBONE_FIELDS:
        return backbones
    return {label: own for label, own in backbones.items() if not own.get("timm")} or backbones


def _options(axis: str, given: Any, inherited: dict[str, Fields]) -> dict[str, Fields]:
    """From named choices, names of inherited ones, or values of the field called `axis`."""
    options = {}
    for item in given if isinstance(given, list | dict) else [given]:
        if isinstance(given, dict) and not is_nothing(given[item]):
            options[item.strip()] = _fields(given[item])
        elif axis in _FIELDS and not any(str(item).strip().lower() == n.lower() for n in inherited):
            value = _canonical(axis, item)
            options[_spelled(value)] = {axis: value}
        else:
            label = pick("choice", item, inherited)
            options[label] = inherited[label]
    if not options:
        raise ValueError("has no choices")
    return options


def _fields(given: Any) -> Fields:
    if not isinstance(given, dict):
        raise ValueError(f"expected fields such as {{size: 320}}, not '{given}'")
    named = {pick("key", key, _FIELDS): value for key, value in given.items()}
    return {name: _canonical(name, value) for name, value in named.items()}


@cache
def _adapter(field: str) -> TypeAdapter[Any]:
    details = _FIELDS[field]
    annotated: Any = Annotated[details.annotation, *details.metadata, field]
    return TypeAdapter(annotated)


def _canonical(field: str, value: Any) -> Any:
    if _FIELDS[field].default is None and is_nothing(value):
        return None
    try:
        return _adapter(field).dump_python(_adapter(field).validate_python(value), mode="json")
    except ValidationError as error:
        raise ValueError(f"{field}: {worded(error)}") from error


def _spelled(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_spelled, value)) or "none"
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)


def _label(axis: str, given: Any, options: dict[str, Fields]) -> str:
    if axis in _FIELDS and plain(given) not in map(plain, options):
        given = _spelled(_canonical(axis, given))
    return pick(f"choice of {axis}", given, options)


def _point(given: dict[str, Any], axes: dict[str, dict[str, Fields]]) -> Choices:
    named = {pick("axis", axis, axes): label for axis, label in given.items()}
    return {axis: _label(axis, label, axes[axis]) for axis, label in named.items()}


def _has_lost_its_backbone(
    point: Choices, parent: Space, axes: dict[str, dict[str, Fields]]
) -> bool:
    label = point.get("backbone")
    return bool(
        label and label not in axes["backbone"] and "timm" in parent.axes["backbone"][label]
    )


def _narrowed(point: Choices, axes: dict[str, dict[str, Fields]]) -> Choices:
    return {axis: label for axis, label in point.items() if label in axes[axis]}


def _check_reachable(
    space: Space, axis: str, label: str, generator: random.Random, source: object
) -> None:
    forced, cause = {axis: label}, None
    for _ in range(_TRIES):
        for other, labels in space.when.get(axis, {}).items():
            forced[other] = generator.choice([n for n in labels if n in space.axes[other]] or [""])
        if axis in (choices := space.draw(generator, forced)):
            try:
                space.design(choices)
                return
            except UserError as error:
                cause = error
    if cause:  # an axis that narrowing has switched off is no mistake
        raise UserError(f"{source}: {axis} = {label} gives no valid model: {cause}")
