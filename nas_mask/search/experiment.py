"""A search's settings, from arguments or from an experiment file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from nas_mask.base.values import Count, Seconds, Seed, Value, listed, one_of, pick, plain
from nas_mask.base.yaml_files import read_yaml
from nas_mask.data.source import DataSource
from nas_mask.deploy.timing import target_name

# Objective -> the key of a front entry that holds it.
OBJECTIVES = {
    "map": "map",
    "map50": "map50",
    "latency": "latency_ms",
    "params": "params",
    "macs": "macs",
}
MAXIMISED = ("map", "map50")
STRATEGIES = ("halving", "tpe", "random")  # a new run takes the first, unless one is named
_OTHER_SPELLINGS = {"map5095": "map", "map50:95": "map", "parameters": "params", "fps": "latency"}


def _objective(given: Any) -> str:
    return pick("objective", _OTHER_SPELLINGS.get(plain(given), given), OBJECTIVES)


class Experiment(Value):
    """What a run is. When it resumes, only the data's place and a longer length may be new."""

    data: DataSource
    space: str | dict[str, Any] | None = None  # `default` for a new run
    objectives: Annotated[
        tuple[Annotated[str, BeforeValidator(_objective)], ...],
        BeforeValidator(listed),
        AfterValidator(lambda names: tuple(sorted(set(names), key=list(OBJECTIVES).index))),
        Field(min_length=1),
    ] = ("map", "latency", "params")
    target: str = "onnx-cpu"  # a plugin's, perhaps, which a reader of the run need not have
    max_latency: PositiveFloat | None = None
    max_params: Count | None = None
    strategy: Annotated[str, one_of("strategy", STRATEGIES)] | None = None
    seed: Seed = 0
    trial_steps: PositiveInt | None = None
    gpus_per_trial: PositiveInt = 1
    max_images: Annotated[Count, Field(ge=10)] = 10_000

    @property
    def measure(self) -> str:
        """The accuracy by which models are picked."""
        return "map50" if "map50" in self.objectives and "map" not in self.objectives else "map"


class Request(Experiment):
    """An experiment, with what may differ each time that the command is run."""

    target: Annotated[str, BeforeValidator(target_name)] = "onnx-cpu"
    time: Seconds | None = None
    trials: PositiveInt | None = None
    workers: PositiveInt | None = None
    storage: str | None = None
    wandb: str | None = None


def read_request(given: str | Path, arguments: dict[str, Any]) -> tuple[Request, Path | None]:
    """`given` is a dataset or an experiment file; arguments override the file.

    Also returns the file that the space's path is relative to, if there is one.
    """
    arguments = {name: value for name, value in arguments.items() if value is not None}
    labels = arguments.pop("labels", None)
    path, fields = Path(given), {}
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        fields = read_yaml(path)
    # A dataset's own YAML has classes or splits.
    if fields and not {"names", "train", "nc"} & set(map(plain, fields)):
        request, file = Request.parse(fields, path), path
    else:
        request, file = Request.parse({"data": str(given)}), None
    data = request.data.replace(labels=labels or request.data.labels).located(file and file.parent)
    if {"time", "trials"} & set(arguments):
        request = request.replace(time=None, trials=None)
    return request.replace(**arguments, data=data.to_json()), None if "space" in arguments else file
