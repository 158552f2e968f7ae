"""Copies of the bundles that the daemon has run, so that there is a way back however a file was replaced."""

import hashlib
import logging
import shutil
from collections.abc import Mapping
from pathlib import Path

from plantwatch.values.files import write_atomically

log = logging.getLogger(__name__)

FOLDER = "models"
KEPT = 2  # of each file: the bundle that runs, and the one before it


def keep_copies(state_dir: Path, config: Path, running: Mapping[Path, str]) -> None:
    """`running` has the digest of each model file as it was loaded. A copy's time says when it last ran."""
    folders = {path: state_dir / FOLDER / _folder_name(config, path) for path in running}
    try:
        for path, digest in running.items():
            _keep(path, digest, folders[path])
        for unused in set(state_dir.glob(f"{FOLDER}/*/")) - set(folders.values()):
            shutil.rmtree(unused)
    except OSError as error:
        log.warning("no copy of the models could be kept, so `plantwatch swap --back` may find none: %s", error)


def copies_of(state_dir: Path, config: Path, model: Path) -> list[Path]:
    """Those of any shard too."""
    pattern = f"{FOLDER}/{_folder_name(config, model)}/*.onnx"
    return [*state_dir.glob(pattern), *state_dir.glob(f"shard-*/{pattern}")]


def newest_first(paths: list[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)


def _keep(model: Path, digest: str, folder: Path) -> None:
    copy = folder / f"{digest[:16]}.onnx"
    if not copy.exists():
        data = model.read_bytes()
        if hashlib.sha256(data).hexdigest() != digest:
            return  # it was replaced again, and a reload follows
        with write_atomically(copy) as file:
            file.write(data)
    copy.touch()
    others = [each for each in folder.glob("*.onnx") if each != copy]
    for old in newest_first(others)[KEPT - 1 :]:
        old.unlink()


def _folder_name(config: Path, model: Path) -> str:
    """The same wherever the config's folder is mounted."""
    folder, model = config.parent.absolute(), model.absolute()
    place = model.relative_to(folder) if model.is_relative_to(folder) else model
    return hashlib.sha256(bytes(place)).hexdigest()[:16]
