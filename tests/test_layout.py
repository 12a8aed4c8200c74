"""Imports point one way, as docs/architecture.md says."""

import ast

from helpers import ROOT

PACKAGE = ROOT / "mmseg_ecolaf"
LEVELS = dict(
    errors=0, parallel=0, pipelines=0, results=0, compat=1, config_files=1, files=1, windows=1,
    belief=1, sensors=2, failures=3, io=3, datasets=4, models=4, checkpoints=5, engine=6,
    evaluation=7, visualization=8, report=9, inference=9, deploy=10, export=10,
    planning=10, plugin=10, apis=11,
    cli=12, recognition=13, __init__=14, __main__=14,
)  # fmt: skip
STAGES = ("check", "experts", "fusion", "read_out")


def imports(folder):
    """Each pair of the folder's own packages or modules of which the first imports the second."""
    for path in folder.rglob("*.py"):
        parts = path.relative_to(folder).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module] if node.module else [alias.name for alias in node.names]
                yield from ((parts[0], name.partition(".")[0]) for name in names)


def test_nothing_imports_from_its_own_level_or_above():
    pairs = {(a, b) for a, b in imports(PACKAGE) if b not in (a, "__version__")}
    assert len(pairs) > 20 and [(a, b) for a, b in pairs if LEVELS[b] >= LEVELS[a]] == []


def test_no_stage_imports_a_later_one():
    pairs = {(a, b) for a, b in imports(PACKAGE / "models") if {a, b} <= set(STAGES)}
    assert pairs and [(a, b) for a, b in pairs if STAGES.index(b) > STAGES.index(a)] == []
