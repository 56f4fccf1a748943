"""Search spaces: named axes whose choices set fields of the architecture or the recipe."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from nas_mask.base.errors import UserError
from nas_mask.base.values import Value
from nas_mask.data.shape import InputShape
from nas_mask.training.recipe import Recipe
from nas_mask.training.spec import TrainSpec

if TYPE_CHECKING:  # reading a run needs no torch
    from nas_mask.models.architecture import Architecture

Fields = dict[str, Any]
Choices = dict[str, str]  # axis -> label, for the axes that are active
Chooser = Callable[[str, Sequence[str]], str]


def make_design(fields: Mapping[str, Any], source: object = "") -> tuple["Architecture", Recipe]:
    from nas_mask.models.architecture import Architecture

    own = {name: value for name, value in fields.items() if name in Architecture.model_fields}
    rest = {name: value for name, value in fields.items() if name not in own}
    return Architecture.parse(own, source), Recipe.parse(rest, source)


def _magnitude(fields: Fields) -> float | None:
    if fields.keys() - {"batch"} == {"size"}:  # a fitted size brings its batch
        return InputShape.parse(fields["size"]).area
    if len(fields) != 1:
        return None
    (value,) = fields.values()
    numbers = value if isinstance(value, list) else [value]
    return sum(numbers) if all(type(own) in (int, float) for own in numbers) else None


class Space(Value):
    """A space with `extends` resolved and every name and value in its canonical spelling."""

    base: Fields
    axes: dict[str, dict[str, Fields]]  # a later axis overrides an earlier one
    when: dict[str, dict[str, list[str]]]  # axis -> earlier axis -> the labels that activate it
    start: dict[str, Choices]  # tried first, in order
    max_params: int | None = None
    fit_size: bool = False  # whether the sizes are yet to be fitted to the data
    scratch_batch: int = 1  # factor on the batch of a trial with a backbone of our own

    def walk(self, choose: Chooser) -> Choices:
        choices: Choices = {}
        for axis, options in self.axes.items():
            conditions = self.when.get(axis, {}).items()
            if all(choices.get(other) in labels for other, labels in conditions):
                choices[axis] = choose(axis, list(options))
        return choices

    def draw(self, generator: random.Random, forced: Choices | None = None) -> Choices:
        return self.walk(lambda axis, labels: (forced or {}).get(axis) or generator.choice(labels))

    def starting_points(self) -> list[Choices]:
        """An axis that a point leaves out takes its first choice."""
        return [self.complete(point) for point in self.start.values()]

    def complete(self, point: Choices) -> Choices:
        return self.walk(lambda axis, labels: point.get(axis, labels[0]))

    def design(self, choices: Choices) -> tuple["Architecture", Recipe]:
        """Raises a UserError if the choices do not go together."""
        fields = dict(self.base)
        for axis, options in self.axes.items():
            fields |= options[choices[axis]] if axis in choices else {}
        return make_design(fields)

    def trial_design(self, choices: Choices) -> tuple["Architecture", Recipe]:
        """`design`, with the batch of a search's short trials."""
        architecture, recipe = self.design(choices)
        factor = self._batch_factor(architecture.timm)
        return architecture, recipe.replace(batch=factor * recipe.batch) if factor > 1 else recipe

    def for_retraining(self, trial: TrainSpec) -> TrainSpec:
        """A trial's spec, with the batch of `design` again."""
        factor = self._batch_factor(trial.architecture.get("timm"))
        return trial.replace(recipe=trial.recipe | {"batch": trial.recipe["batch"] // factor})

    @property
    def batch_follows_size(self) -> bool:
        """Whether the sizes alone set the batch, as they do once fitted to the data."""
        sizes = list(self.axes.get("size", {}).values())
        return bool(sizes) and [own for own in self.settings() if "batch" in own] == sizes

    def _batch_factor(self, timm: str | None) -> int:
        return 1 if timm else self.scratch_batch

    def example(self, as_trial: bool = False) -> tuple["Architecture", Recipe]:
        """The first starting point that is valid, else a seeded random one."""
        generator = random.Random(0)
        for choices in [*self.starting_points(), *(self.draw(generator) for _ in range(1000))]:
            try:
                return self.trial_design(choices) if as_trial else self.design(choices)
            except UserError:
                continue
        raise UserError("the space has no valid point")

    def ranked(self, axis: str) -> list[str] | None:
        """An axis's labels from the smallest up, if it sets one field to sizes or numbers."""
        options = self.axes[axis]
        if len({tuple(fields) for fields in options.values()}) > 1:
            return None
        magnitudes = {label: _magnitude(fields) for label, fields in options.items()}
        if None in magnitudes.values():
            return None
        return sorted(options, key=lambda label: magnitudes[label] or 0)

    def settings(self) -> list[Fields]:
        """The base, and every choice of every axis."""
        return [self.base, *(own for axis in self.axes.values() for own in axis.values())]

    def pretrained_backbones(self) -> list[str]:
        """A choice's own `pretrained` decides; without one, any other setting of it may."""
        settings = self.settings()
        possible = any(own.get("pretrained") for own in settings)
        names = [own.get("timm") for own in settings if own.get("pretrained", possible)]
        return list(dict.fromkeys(filter(None, names)))

    def values_of(self, field: str) -> list[Any]:
        """Every value that the space can give a field of the architecture."""
        from nas_mask.models.architecture import Architecture

        found = [fields[field] for fields in self.settings()[1:] if field in fields]
        always_set = any(
            axis not in self.when and all(field in fields for fields in options.values())
            for axis, options in self.axes.items()
        )
        default = self.base.get(field, Architecture.model_fields[field].default)
        return list(dict.fromkeys(found if always_set else [*found, default]))
