"""The splits that a dataset comes with: its lists, and the names of its folders and files."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from ..errors import InputError
from ..io.index import split_extension
from ..io.lists import read_lines
from .files import Files

Stems = dict[str, list[str]]

_WORDS = {
    "train": "train training trn trainset trainval",
    "val": "val valid validation validate dev eval evaluation valset",
    "test": "test tests testing tst testset holdout heldout",
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words.split()}
_LISTS, _TABLES = (".txt", ".lst", ".list", ".csv", ".tsv"), (".json", ".yaml", ".yml")
_DEEPEST, _LARGEST = 3, 2**28
_ANEW = "To split anew, pass --split-by."


def role_of(name: str) -> str | None:
    """The split that a name speaks of, as ``val2017``, ``TrainSet`` and ``imagesTs`` do."""
    name = re.sub(r"(?<=[a-z])T([rs])\b", lambda m: {"r": " train", "s": " test"}[m[1]], name)
    words = re.findall("[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    roles = {_ROLES[word] for word in words if word in _ROLES}
    # train_val holds what the test does not, but train_test_split holds everything.
    return None if {"train", "test"} <= roles else next((r for r in _WORDS if r in roles), None)


def from_names(stems: Sequence[str], anew: bool) -> Stems:
    """By the folders, or else the name, in each stem. Those that speak of no split train."""
    found: Stems = {}
    for stem in stems:
        *folders, name = stem.split("/")
        # train/val/ is for validation, but train/test_track/ is not for the test.
        plain = [own for own in folders if own.lower() in _ROLES]
        roles = map(role_of, [*reversed(plain), *folders, name])
        found.setdefault(next(filter(None, roles), "train"), []).append(stem)
    if "train" not in found and len(found) > 1 and not anew:
        examples = " and ".join(f"'{own[0]}'" for own in found.values())
        raise InputError(
            f"Every sample is named as val or test, such as {examples}. Check the patterns. {_ANEW}"
        )
    return found if "train" in found else {"train": list(stems)}


class Lists:
    """The text files under a dataset's root that may list its samples."""

    def __init__(self, root: Path, files: Files) -> None:
        self.root, self.files = root, files
        # A list may give a stem, or the path or the name of any of its files. None: it is unclear.
        self.stem_of: dict[str, str | None] = {}
        for found in files.paths.values():
            for stem, path in found.items():
                inside = split_extension(path[len(str(root)) + 1 :].replace(os.sep, "/"))[0]
                for alias in (inside, inside.rpartition("/")[2], stem.rpartition("/")[2]):
                    self.stem_of[alias] = stem if self.stem_of.get(alias, stem) == stem else None
        self.stem_of |= {stem: stem for found in files.paths.values() for stem in found}

    def _named_by(self, text: str) -> str | None:
        """By as much of the end of a path as is known."""
        parts = PurePosixPath(split_extension(text.replace("\\", "/"))[0]).parts
        found = (self.stem_of.get("/".join(parts[start:])) for start in range(len(parts)))
        return self.stem_of.get(text) or next(filter(None, found), None)

    def _candidates(self, folder: Path, depth: int) -> Iterator[Path]:
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda own: own.name):
                if entry.name.startswith((".", "__MACOSX")):
                    continue
                if entry.name.lower().endswith((*_LISTS, *_TABLES)):
                    yield Path(entry.path)
                # A `base.py` marks the lists that `init` wrote for another config.
                elif depth and entry.is_dir() and not Path(entry, "base.py").exists():
                    yield from self._candidates(Path(entry), depth - 1)

    def candidates(self) -> list[Path]:
        """Without the text files that belong to single samples."""
        return [p for p in self._candidates(self.root, _DEEPEST) if p.stem not in self.stem_of]

    def choose(self, folder: Path | None) -> dict[str, Path]:
        """The list of each split, from ``folder`` or from the one folder that has any."""
        folder = folder and (folder if folder.is_dir() else self.root / folder)
        paths = self.candidates() if folder is None else sorted(folder.glob("*"))
        places: dict[Path, dict[str, list[Path]]] = {}
        for path in (path for path in paths if path.suffix.lower() in _LISTS):
            if role := role_of(path.stem):
                places.setdefault(path.parent, {}).setdefault(role, []).append(path)
        # Beside test.txt, test_night.txt is a part of it; and trainval.txt is more than train.txt.
        found = [{r: _shortest(own) for r, own in sorted(ls.items())} for ls in places.values()]
        found = [lists for lists in found if "train" in lists] or found
        if len(found) > 1 or (folder is not None and not found):
            named = " and ".join(str(min(own.values())) for own in found) or f"no list in {folder}"
            raise InputError(f"There is {named}. Name the folder of the lists to use with --lists.")
        return found[0] if found else {}

    def read(self, path: Path, skip_incomplete: bool) -> list[str]:
        """A line names a sample, alone or in one of its columns. A table may have a header."""
        known, stems = set(self.files.stems), dict[str, None]()
        lines = (own for own in read_lines(path) if own[1].strip(',;\t "'))  # not an empty row
        for index, (number, line) in enumerate(lines):
            fields = [line, *re.split(r'"?[,;\t]"?', line.strip('"')), *line.split()]
            stem = next(filter(None, map(self._named_by, fields)), None)
            header = stem is None and not index and path.suffix.lower() in (".csv", ".tsv")
            if stem in known:
                stems[str(stem)] = None
            elif not (skip_incomplete or header):
                raise InputError(
                    f"{path}, line {number}, names '{line}', but the samples are the likes of "
                    f"'{self.files.stems[0]}'. To leave out what has no files, pass "
                    f"--skip-incomplete. {_ANEW}"
                )
        if not stems:
            raise InputError(f"{path} names no sample. Correct it. {_ANEW}")
        return list(stems)

    def check_heeded(self, used: Mapping[str, Path], trained: Collection[str]) -> None:
        """Stop if a file that was not used holds out some of the ``trained`` frames."""
        for path in set(self.candidates()) - set(used.values()):
            role = role_of(path.stem) or role_of(
                path.parent.name if path.parent != self.root else ""
            )
            if role == "train" or path.stat().st_size > _LARGEST:
                continue
            words = set(re.split(r"""[\s,;:"'\[\]{}]+""", path.read_text("utf-8-sig", "replace")))
            # Without one split's name it may have several in it, as in a column.
            several = len({_ROLES.get(word.lower()) for word in words} - {None}) > 1
            if role is None and (used or not (several or "split" in path.stem.lower())):
                continue
            # Outside a plain list, a bare number is more likely a coordinate than a sample.
            bare = path.suffix.lower() in _LISTS
            named = {
                self._named_by(w)
                for w in words
                if w and (bare or not re.fullmatch(r"[1-9]\d*|0", w))
            }
            if leaked := sorted(stem for stem in named if stem and stem in trained):
                raise InputError(
                    f"{path} looks like a split, and names '{leaked[0]}', which would train. Write "
                    f"the splits as train.txt, val.txt and test.txt, and pass --lists. {_ANEW}"
                )


def _shortest(paths: Sequence[Path]) -> Path:
    first, *others = sorted(paths, key=lambda path: len(path.stem))
    if others and len(others[0].stem) == len(first.stem):
        raise InputError(
            f"{first} and {others[0]} list the same split. Put the lists to use in a folder, and "
            f"name it with --lists. {_ANEW}"
        )
    return first
