"""Imports point one way, as docs/architecture.md says."""

import ast

from helpers import ROOT

PACKAGE = ROOT / "mmseg_ecolaf"
LEVELS = dict(
    compat=0, belief=1, sensors=2, failures=3, io=3, datasets=4, models=4, engine=5, evaluation=6,
    visualization=7, report=8, deploy=8, export=9, planning=9, apis=10, cli=11, recognition=12,
)  # fmt: skip


def test_no_package_imports_one_of_its_own_level_or_above():
    pairs = set()
    for path in PACKAGE.glob("*/**/*.py"):
        package, *inside = path.relative_to(PACKAGE).parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(inside) + 1:
                names = [node.module] if node.module else [alias.name for alias in node.names]
                pairs |= {(package, name.partition(".")[0]) for name in names}
    known = [(a, b) for a, b in pairs if b in LEVELS and a != b]
    assert len(known) > 20 and [(a, b) for a, b in known if LEVELS[b] >= LEVELS[a]] == []
