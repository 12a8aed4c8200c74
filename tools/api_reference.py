"""Write docs/api.md from the docstrings: the public names, and every registered component."""

import inspect
import re
from importlib import import_module
from pathlib import Path

import mmseg_ecolaf.recognition  # noqa: F401

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = ("apis", "deploy", "evaluation", "models", "sensors", "failures", "belief")
REGISTRIES = {
    "MODELS": "Models and their parts",
    "DATASETS": "Datasets",
    "TRANSFORMS": "Transforms",
    "HOOKS": "Hooks",
    "METRICS": "Metrics",
    "DATA_SAMPLERS": "Samplers",
    "VISUALIZERS": "Visualisers",
}
INTRODUCTION = """# API reference

`python tools/api_reference.py` writes this page from the docstrings. A config names a registered
component as its `type`. The other names are imported from the module in their heading.
"""


def is_ours(item: object) -> bool:
    return getattr(item, "__module__", "").startswith("mmseg_ecolaf")


def prose(item: object) -> str:
    """A docstring as Markdown, without its examples."""
    text = inspect.cleandoc(item.__doc__ or "")
    text = re.sub(r"\n+>>>.*", "", text, flags=re.DOTALL)
    text = re.sub(r":\w+:`", "`", text).replace("``", "`")
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"^Args:\n", "", text, flags=re.MULTILINE)
    text = re.sub(r"^Returns:\n +", "Returns: ", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}([*\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def call(name: str, function: object) -> str:
    def show(parameter: inspect.Parameter) -> str:
        return re.sub(r"=<.*", "=...", str(parameter.replace(annotation=parameter.empty)))

    parameters = inspect.signature(function).parameters.values()
    return f"{name}({', '.join(show(p) for p in parameters if p.name != 'self')})"


def entry(name: str, item: object, with_methods: bool) -> str:
    function = item.__init__ if isinstance(item, type) and not issubclass(item, tuple) else item
    lines = [f"### {name}", f"`{call(name, function)}`", prose(item)]
    members = vars(item).items() if with_methods and isinstance(item, type) else ()
    methods = [
        f"- `.{call(key, value)}`: {' '.join(prose(value).split(chr(10) * 2)[0].split())}"
        for key, value in members
        if inspect.isfunction(value) and value.__doc__ and not key.startswith("_")
    ]
    return "\n\n".join(filter(None, [*lines, "Methods:" * bool(methods), "\n".join(methods)]))


def registered(kind: str) -> dict[str, type]:
    found = {}
    for host in ("mmengine", "mmseg", "mmpretrain"):
        components = getattr(import_module(f"{host}.registry"), kind).module_dict
        found |= {name: item for name, item in components.items() if is_ours(item)}
    return dict(sorted(found.items()))


def page() -> str:
    blocks, listed = [INTRODUCTION.strip()], set()
    for kind, title in REGISTRIES.items():
        components = registered(kind)
        listed |= set(components.values())
        blocks += [f"## {title}", *(entry(*pair, False) for pair in components.items())]
    for name in MODULES:
        module = import_module(f"mmseg_ecolaf.{name}")
        items = {key: getattr(module, key) for key in module.__all__}
        blocks += [f"## mmseg_ecolaf.{name}"]
        blocks += [entry(key, item, True) for key, item in items.items() if item not in listed]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
