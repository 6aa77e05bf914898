"""The kinds of report, and their JSON."""

import json
import re
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np

from .lyra import StackFacts, StackLayerFacts
from .model import ModelFacts
from .network import LayerFacts, NetworkFacts
from .plan import PlanFacts

Facts: TypeAlias = ModelFacts | PlanFacts | NetworkFacts | StackFacts
Layers: TypeAlias = Sequence[LayerFacts | StackLayerFacts]

JSON_VERSION = 1  # keys may be added, but none changes its name or meaning

_LIST_OF_NUMBERS = re.compile(r"\[\n([-\d,\s]+)\]")  # no string matches, since none holds a raw newline


def as_json(facts: Facts, source: str) -> str:
    document = {"version": JSON_VERSION, "source": source, **_members(facts)}
    text = json.dumps(document, indent=2, default=_members)
    return _LIST_OF_NUMBERS.sub(lambda found: f"[{' '.join(found[1].split())}]", text) + "\n"


def _members(facts: Any) -> dict[str, Any]:
    """All fields but arrays, which are there to be drawn."""
    values = {field.name: getattr(facts, field.name) for field in fields(facts)}
    return {name: value for name, value in values.items() if not isinstance(value, np.ndarray)}
