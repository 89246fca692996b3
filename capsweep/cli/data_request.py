"""The arguments of `capsweep data`, as settings."""

from collections.abc import Sequence
from pathlib import Path

from capsweep.data.catalog import DATA_SETS, proper_name
from capsweep.data.settings import DataSettings
from capsweep.errors import InputError, suggestion
from capsweep.study.merging import Layers
from capsweep.study.overrides import read_override
from capsweep.study.sections import validate
from capsweep.user_code import look_in


def data_request(given: str, overrides: Sequence[str]) -> tuple[DataSettings | str, DataSettings]:
    """What to show, and where sets live. A set that is for testing only stays a name."""
    path = Path(given).expanduser()
    if path.suffix.lower() in (".yaml", ".yml"):
        from capsweep.study.loading import load_study  # it imports every model's settings

        settings = load_study(path, overrides).variants[0].first_config().data
        return settings, settings
    look_in([Path.cwd()])
    layers = Layers()
    for override in overrides:
        entries = read_override(override, [])
        if entries[0].path[0] != "data":
            raise InputError(f"argument {override}: only settings under data apply here")
        layers.add(entries)
    values = {key: entry.value for key, entry in layers.entries.items()}
    name = None
    if given in DATA_SETS:
        name = given
    elif not path.exists():
        name = proper_name(given)
    if name and not DATA_SETS[name].training_images:
        return name, validate(DataSettings, "data", values)
    if name or (":" in given and not path.exists()):
        values["data.name"] = name or given
    elif path.exists() or "/" in given or path.suffix:
        values["data.path"] = str(path)
    else:
        raise InputError(
            f"{given} is neither a path nor a named set. {suggestion(given, DATA_SETS)}"
        )
    settings = validate(DataSettings, "data", values)
    return settings, settings
