"""An output as a folder on this machine: listing it for a manifest, and checking it against one."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from retentia.orchestration.digests import digest_file
from retentia.orchestration.store.manifest import Link, Manifest


@dataclass
class Listing:
    files: dict[str, tuple[int, str]] = field(default_factory=dict)
    links: dict[str, Link] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # the empty ones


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
    return listing


def matches(folder: Path, manifest: Manifest) -> bool:
    """Only a file that was touched after it was published is hashed again."""
    try:
        for name, (size, digest) in manifest.files.items():
            status = (folder / name).stat()
            touched = status.st_mtime > manifest.published_at
            if status.st_size != size or (touched and digest_file(folder / name) != digest):
                return False
    except OSError:
        return False
    return folder.is_dir() and all((folder / name).is_symlink() for name in manifest.links)


def lay_out(folder: Path, manifest: Manifest) -> None:
    """Make the folders and links of an output, for its files to be downloaded into."""
    names = [*manifest.files, *manifest.links, *manifest.folders]
    targets = [f"{link.attempt}/{link.path}" for link in manifest.links.values()]
    if any(name.startswith("/") or ".." in name.split("/") for name in names + targets):
        raise OSError(f"The manifest of attempt {manifest.attempt} names a path outside it.")
    for name in ("x", *names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    for name in manifest.folders:
        (folder / name).mkdir(exist_ok=True)
    for name, link in manifest.links.items():
        up = "../" * (name.count("/") + 2)
        (folder / name).symlink_to(f"{up}{link.attempt}/output/{link.path}")


def verify_download(folder: Path, manifest: Manifest) -> None:
    for name, (_, digest) in manifest.files.items():
        if digest_file(folder / name) != digest:
            raise OSError(
                f"'{name}' of attempt {manifest.attempt} is damaged in the store. "
                "Compute its stage again with --rerun."
            )
        os.utime(folder / name, (manifest.published_at - 1,) * 2)  # spares `matches` the hashing


def _settle_link(path: Path, attempts: Path) -> Link | None:
    target = path.resolve(strict=True)
    path.unlink()
    if target.is_relative_to(attempts):
        attempt, _, *inside = target.relative_to(attempts).parts
        path.symlink_to(os.path.relpath(target, path.parent.resolve()))
        return Link(attempt=attempt, path="/".join(inside))
    shutil.copytree(target, path) if target.is_dir() else shutil.copyfile(target, path)
    return None
