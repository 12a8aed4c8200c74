"""The text of the config, and the files beside it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..config_files import configs_folder, load_config

_WIDTH = 88


def _flat(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"dict({', '.join(f'{key}={_flat(item)}' for key, item in value.items())})"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_flat, value))
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, str):  # the host would fill in whatever stands between double braces
        return json.dumps(value, ensure_ascii=False).replace("{{", "{\\x7b")
    return repr(value)


def _code(value: Any, indent: int = 0) -> str:
    """A value as Python, over several lines if it is long."""
    if len(text := _flat(value)) + indent <= _WIDTH or not isinstance(value, Mapping | list):
        return text
    if isinstance(value, Mapping):
        opening, closing = "dict(", ")"
        lines = [f"{key}={_code(item, indent + 4)}," for key, item in value.items()]
    else:
        opening, closing = "[", "]"
        lines = [""]
        for item in (f"{_flat(item)}," for item in value):
            lines += [""] if len(lines[-1]) + len(item) + indent > _WIDTH else []
            lines[-1] = f"{lines[-1]} {item}".lstrip()
    inner = "".join(f"\n{' ' * (indent + 4)}{line}" for line in lines if line)
    return f"{opening}{inner}\n{' ' * indent}{closing}"


def config_text(**settings: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    environment.filters["code"] = _code
    return environment.get_template("config.jinja").render(**settings)


def write_files(folder: Path, lists: Mapping[str, Sequence[str]]) -> None:
    """The recipe and the lists. With its own copies, a config stays as it is when they change."""
    base = load_config(configs_folder() / "_base_" / "own_data_dinov2.py")
    # The validation frames are few, so the checkpoint that scores best on them is a matter of luck.
    del base.default_hooks.checkpoint["save_best"]
    texts = {f"{name}.txt": "".join(f"{stem}\n" for stem in stems) for name, stems in lists.items()}
    folder.mkdir(parents=True)
    for name, text in {"base.py": base.pretty_text, **texts}.items():
        (folder / name).write_bytes(text.encode())
