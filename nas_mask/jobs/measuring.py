"""A job's costs, and whether they are within its limits."""

from typing import Any

from nas_mask.base.errors import SurroundingsError, UserError
from nas_mask.deploy.targets import time_networks
from nas_mask.deploy.timing import Timing
from nas_mask.jobs.job import Job, Limits
from nas_mask.metrics.cost import count_macs, count_params
from nas_mask.models.architecture import Architecture
from nas_mask.models.network import Network


def measure(job: Job, network: Network) -> dict[str, Any]:
    """Fields of the job's result. A network with too many parameters is measured no further."""
    costs: dict[str, Any] = {"params": count_params(network)}
    if not over_limit(job.limits, costs):
        costs["macs"] = count_macs(network)
        if job.target:
            costs["timing"] = _time(job.target, network)
    return costs


def over_limit(limits: Limits, costs: dict[str, Any]) -> str | None:
    if limits.max_params and costs["params"] > limits.max_params:
        return f"{costs['params']:,} parameters are over the limit of {limits.max_params:,}"
    if limits.max_latency and (timing := costs.get("timing")):
        latency = timing.at_calibration(limits.calibration_ms or timing.calibration_ms)
        if latency > limits.max_latency:
            return f"{latency:.2f} ms is over the limit of {limits.max_latency:g} ms"
    return None


def time_smallest(target: str) -> Timing:
    """Proves that a target works, with a network that any runtime takes."""
    return time_networks(target, [Network(Architecture.parse({"size": 64}), 1)])[0]


def _time(target: str, network: Network) -> Timing:
    try:
        return time_networks(target, [network])[0]
    except UserError:
        try:
            time_smallest(target)
        except UserError as error:  # an unplugged phone, say
            raise SurroundingsError(str(error)) from error
    return time_networks(target, [network])[0]  # the target works, so a failure is its own
