"""Where a training runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Placement:
    """Several ranks are separate processes, each with this same value."""

    device: str = "cpu"
    devices: int = 1  # on each node
    nodes: int = 1
    neighbours: int = 1  # trainings that share the GPU
    graphs: bool = True

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes
