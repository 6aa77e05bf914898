"""Reports as text: totals first, then one aligned row for each step or layer."""

from typing import assert_never

from .convolution_text import model_sections, plan_sections
from .facts import Facts
from .folder import FolderFacts, parts_summary
from .layers_text import network_sections, stack_sections
from .layout import fitted, labelled
from .lyra import StackFacts
from .model import ModelFacts
from .network import NetworkFacts
from .plan import PlanFacts
from .wording import printable

_KINDS = {
    "model": "Convolution model",
    "plan": "Plan",
    "computation": "Bare computation",
    "network": "Network",
    "folder": "Model folder",
    "lyra": "Lyra conditioning stack",
}


def title(facts: Facts, source: str) -> str:
    return f"{_KINDS[facts.kind]}: {printable(source)}"


def as_text(facts: Facts, source: str) -> str:
    totals, *details = _sections(facts)
    warnings = [f"  Warning: {warning}" for warning in facts.warnings]
    sections = [[title(facts, source), *totals, *warnings], *details]
    return "\n\n".join("\n".join(map(fitted, lines)) for lines in sections if lines) + "\n"


def _sections(facts: Facts) -> list[list[str]]:
    match facts:
        case ModelFacts():
            return model_sections(facts)
        case PlanFacts():
            return plan_sections(facts)
        case FolderFacts():
            return [labelled(parts_summary(facts.folder)), *network_sections(facts)]
        case NetworkFacts():
            return network_sections(facts)
        case StackFacts():
            return stack_sections(facts)
    assert_never(facts)
