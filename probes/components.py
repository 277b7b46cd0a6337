"""The parts of a model, and their names."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from circuits.errors import InputError

_NAME = re.compile(r"L(\d{1,6})(?:H(\d{1,6})|MLP)", re.IGNORECASE)


@dataclass(frozen=True)
class Component:
    kind: Literal["head", "mlp", "resid"]
    """`resid` is the residual stream as it enters the layer."""
    layer: int
    head: int | None = None

    @property
    def name(self) -> str:
        if self == EMBEDDING:
            return "embed"
        return f"L{self.layer}" + (f"H{self.head}" if self.kind == "head" else self.kind.upper())

    @classmethod
    def parse(cls, name: str) -> Self:
        match = _NAME.fullmatch(name.strip())
        if match is None:
            raise InputError(f"{name!r} is not a component; write them as L0H1 or L0MLP")
        layer, head = match.groups()
        return cls("mlp", int(layer)) if head is None else cls("head", int(layer), int(head))


EMBEDDING = Component("resid", 0)


@dataclass(frozen=True)
class Edge:
    """What `sender` writes to the residual stream, as one input of `receiver` reads it."""

    sender: Component
    receiver: Component | None
    """None stands for the logits."""
    port: Literal["Q", "K", "V", ""] = ""
    """Which of a head's inputs."""

    @property
    def target(self) -> str:
        return "logits" if self.receiver is None else self.receiver.name

    @property
    def name(self) -> str:
        return f"{self.sender.name} -> {self.target}" + (f".{self.port}" if self.port else "")
