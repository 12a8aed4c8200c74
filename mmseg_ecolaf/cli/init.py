"""``ecolaf init``: from folders to a config that trains as it is."""

from argparse import Namespace
from itertools import count

from mmengine.registry import init_default_scope

from .. import plugin  # noqa: F401
from ..compat.terminal import quiet_host
from ..config_files import load_config
from ..errors import InputError
from ..files import atomic_path
from ..planning.config import config_text, write_files
from ..planning.estimate import in_words, training_seconds
from ..planning.plan import make_plan


def run(args: Namespace) -> None:
    # A config that was renamed still needs the lists that were written for it.
    names = (f"{args.out.stem}_files{f'_{n}' if n > 1 else ''}" for n in count(1))
    out, folder = args.out, next(own for own in map(args.out.with_name, names) if not own.exists())
    if out.suffix != ".py" or out.exists():
        raise InputError(f"{out} exists, or does not end in .py. Choose another --out.")
    if any(value is not None and value < 1 for value in (args.crop, args.batch, args.epochs)):
        raise InputError("--crop, --batch and --epochs take numbers from 1.")
    init_default_scope("mmseg")
    settings, lists, entry = make_plan(args)
    write_files(folder, lists)
    with atomic_path(out) as scratch, quiet_host():
        scratch.write_text(config_text(folder=folder.name, **settings), encoding="utf-8")
        samples = len(lists["train"]) + len(lists.get("rare", ())) * (settings["times"] - 1)
        seconds = training_seconds(load_config(scratch), entry, samples, len(lists["val"]))
        settings["notes"].append(f"Training should take about {in_words(seconds)} on this machine.")
        scratch.write_text(config_text(folder=folder.name, **settings), encoding="utf-8")
    sensors = (f"{sensor['name']} ({sensor['channels']})" for sensor in settings["sensors"])
    print(f"Sensors and their channels: {', '.join(sensors)}")
    print("Each label's value, class and share:", *settings["table"], *settings["notes"], sep="\n")
    print(f"Wrote {out} and {folder}/. Next: ecolaf train {out}")
