"""Check the arguments of `fit`, and fill in the defaults. Checking needs no torch."""

import re
import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, NamedTuple

from cbmlib.errors import InputError, check_choice
from cbmlib.settings import Settings, TrainingSettings
from cbmlib.settings.methods import BUILT_IN, RecipeSettings
from cbmlib.training.presets import PRESETS


class Plan(NamedTuple):
    """All that `fit` was asked for."""

    method: str
    backbone: Any  # a name or a torch module
    training: TrainingSettings
    own: Settings  # the method's own


def settings_classes() -> dict[str, type[Settings]]:
    """Each method's settings. A program that lists its own methods has loaded `cbmlib.methods`."""
    if "cbmlib.methods" not in sys.modules:
        return BUILT_IN
    return {name: kind.Settings for name, kind in sys.modules["cbmlib.methods"].METHODS.items()}


def choose_method(method: str | None, preset: str | None) -> str:
    """The method that was named, or else the preset's, or else the recipe."""
    if preset is not None:
        check_choice("preset", preset, PRESETS)
    if method is None:
        method = "recipe" if preset is None else PRESETS[preset].method
    check_choice("method", method, settings_classes())
    return method


def check_settings(method: str, given: Mapping[str, Any]) -> tuple[TrainingSettings, Settings]:
    """The loop's settings, and the method's own."""
    kind = settings_classes()[method]
    shared, own = ([setting.name for setting in fields(k)] for k in (TrainingSettings, kind))
    for name in given:
        check_choice(f"setting of {method}:", name, shared + own)
    training = TrainingSettings(**{name: given[name] for name in shared if name in given})
    if training.frozen and training.tuned_blocks:
        raise InputError("A frozen backbone has no tuned_blocks. Say frozen=False to tune them.")
    if training.frozen and training.head_first:
        raise InputError("head_first is a way to fine-tune. Say frozen=False, or leave it out.")
    return training, kind(**{name: given[name] for name in own if name in given})


def check_arguments(
    method: str | None = None,
    backbone: Any = None,
    preset: str | None = None,
    device: object = None,
    positive: object = None,
    sensitivity: object = None,
    **given: Any,
) -> TrainingSettings:
    """Refuse at once what `fit` would refuse after its imports, as far as that can be known."""
    check_device_name(device)
    return check_settings(choose_method(method, preset), given)[0]


def check_device_name(device: Any) -> Any:
    """Refuse a name that no machine could have, and return any other."""
    if device is not None and not re.fullmatch(r"cpu|(cuda|mps)(:\d+)?", str(device)):
        raise InputError(f"There is no device {device!r}. Choose from: cpu, cuda, cuda:0, mps.")
    return device


def resolve(
    method: str | None, backbone: Any, preset: str | None, given: Mapping[str, Any]
) -> Plan:
    """What was given overrides the preset, which overrides the method's defaults."""
    method = choose_method(method, preset)
    check_settings(method, given)
    from cbmlib.methods import METHODS, Method  # with torch, which takes seconds

    settings = dict(METHODS[method].defaults)
    # Untrained weights need no download, but a transformer's layout would.
    usual = METHODS[method].backbone if given.get("pretrained", True) else Method.backbone
    if preset is not None:  # another method takes the paper's training, as its baselines did
        paper = PRESETS[preset]
        usual = PRESETS[preset].backbone
        settings |= paper.shared | (paper.own if method == paper.method else {})
        taken = {f.name for k in (TrainingSettings, METHODS[method].Settings) for f in fields(k)}
        settings = {name: value for name, value in settings.items() if name in taken}
    if "patience" in given:
        settings |= {"keep": "best", "schedule": "constant"}  # it may stop before a rate decays
    training, own = check_settings(method, {**settings, **given})
    if isinstance(own, RecipeSettings) and not training.frozen:
        if given.get("crop"):
            raise InputError("Only a frozen backbone reads a crop. Leave out crop or frozen=False.")
        own = replace(own, crop=False)  # a locator would not hold while its features change
    return Plan(method, usual if backbone is None else backbone, training, own)
