"""An output as a folder on this machine: listing it for a manifest, and checking it against one."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from retentia.orchestration.digests import digest_file, is_executable
from retentia.orchestration.store.folder_storage import flush, remove_path
from retentia.orchestration.store.manifest import Link, Manifest


@dataclass
class Listing:
    files: dict[str, tuple[int, str]] = field(default_factory=dict)
    links: dict[str, Link] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # the empty ones
    executables: list[str] = field(default_factory=list)


def list_output(root: Path, attempts: Path) -> Listing:
    """Links into `attempts` are made relative, and any others are replaced by copies."""
    listing, pending = Listing(), [root]
    while pending:
        folder = pending.pop()
        children = sorted(folder.iterdir())
        if not children and folder != root:
            listing.folders.append(folder.relative_to(root).as_posix())
        for path in children:
            name = path.relative_to(root).as_posix()
            if path.is_symlink() and (link := _settle_link(path, attempts.resolve())):
                listing.links[name] = link
            elif path.is_dir():
                pending.append(path)
            elif path.is_file():
                listing.files[name] = (path.stat().st_size, digest_file(path))
                listing.executables += [name] if is_executable(path) else []
    return listing


def first_fault(folder: Path, manifest: Manifest) -> Path | None:
    """Something that is no longer as it was published."""
    faults = chain(
        (name for name in ("", *manifest.folders) if not (folder / name).is_dir()),
        (name for name in manifest.files if not has_file(folder, manifest, name)),
        (name for name in manifest.links if not (folder / name).is_symlink()),
    )
    return next((folder / name for name in faults), None)


def make_executable(path: Path) -> None:
    """For all who may read it."""
    mode = path.stat().st_mode
    path.chmod(mode | (mode & 0o444) >> 2)


def has_file(folder: Path, manifest: Manifest, name: str) -> bool:
    """Only a file that was touched after it was published is hashed again."""
    size, digest = manifest.files[name]
    try:
        status = (folder / name).stat()
        touched = status.st_mtime > manifest.published_at
        return status.st_size == size and (not touched or digest_file(folder / name) == digest)
    except OSError:
        return False


def lay_out(folder: Path, manifest: Manifest) -> None:
    """Make the folders and links that an output lacks, for its files to be downloaded into."""
    names = [*manifest.files, *manifest.links, *manifest.folders]
    targets = [f"{link.attempt}/{link.path}" for link in manifest.links.values()]
    if any(name.startswith("/") or ".." in name.split("/") for name in names + targets):
        raise OSError(f"The manifest of attempt {manifest.attempt} names a path outside it.")
    for parent in {name.rpartition("/")[0] for name in ("", *names)}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for name in manifest.folders:
        (folder / name).mkdir(exist_ok=True)
    for name, link in manifest.links.items():
        if not (folder / name).is_symlink():
            remove_path(folder / name)
            up = "../" * (name.count("/") + 2)
            (folder / name).symlink_to(f"{up}{link.attempt}/output/{link.path}")


def verify_download(folder: Path, manifest: Manifest, names: Iterable[str]) -> None:
    executables = set(manifest.executables)
    for name in names:
        if digest_file(folder / name) != manifest.files[name][1]:
            raise OSError(
                f"'{name}' of attempt {manifest.attempt} is damaged in the store. "
                "Compute its stage again with --rerun."
            )
        if name in executables:
            make_executable(folder / name)
        flush(folder / name)
        os.utime(folder / name, (manifest.published_at - 1,) * 2)  # spares `has_file` the hashing


def _settle_link(path: Path, attempts: Path) -> Link | None:
    target = path.resolve(strict=True)
    path.unlink()
    if target.is_relative_to(attempts):
        attempt, _, *inside = target.relative_to(attempts).parts
        path.symlink_to(os.path.relpath(target, path.parent.resolve()))
        return Link(attempt=attempt, path="/".join(inside))
    shutil.copytree(target, path) if target.is_dir() else shutil.copy(target, path)
    return None
