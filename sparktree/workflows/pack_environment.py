"""Packing sparktree, its dependencies and its compiled kernels for Spark's --archives. Runs on the client machine."""

import io
import logging
import os
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from importlib.metadata import Distribution, PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from sparktree.errors import StoreError, get_first_line
from sparktree.kernels.jit import PRECOMPILED_DIRECTORY_NAME
from sparktree.spark.jit_warmup import COMPILER_MODULE
from sparktree.storage.filesystem import StoragePath
from sparktree.storage.output_files import OutputFile

log = logging.getLogger(__name__)

_CLUSTER_PROVIDED_PACKAGES = {"pyspark"}
_PYTHON_COMMAND = "python{}.{}".format(*sys.version_info)
_LAUNCHER_SCRIPT = f"""#!/bin/sh
# Runs the host's Python, with the packed libraries first. Kernels are cached in the job's working directory.
python=$(command -v "${{SPARKTREE_PYTHON:-{_PYTHON_COMMAND}}}") || {{
    echo "sparktree was packed for {_PYTHON_COMMAND}, which is not on PATH at $(hostname). Set SPARKTREE_PYTHON." >&2
    exit 127
}}
export PYTHONPATH="$(cd "$(dirname "$0")/../site" && pwd)${{PYTHONPATH:+:$PYTHONPATH}}"
export NUMBA_CACHE_DIR="${{NUMBA_CACHE_DIR:-$PWD/.kernels}}"
exec "$python" "$@"
"""


def pack_environment(archive_path: Path, overwrite: bool) -> dict[str, str]:
    """Write the archive `archive_path`, and return the version of each packed library by name."""
    if not archive_path.name.endswith((".tar.gz", ".tgz")) or archive_path.is_dir():
        raise StoreError(
            f"{archive_path} is not a .tar.gz file, and Spark detects an archive by its extension. Change 'out'."
        )
    archive = OutputFile(StoragePath(archive_path), "an archive", ("archive",), overwrite)
    libraries = _find_required_distributions()
    archive.write_content(partial(_write_archive, libraries))
    return {name: library.version for name, library in libraries.items()}


def _write_archive(libraries: dict[str, Distribution], staging_directory: StoragePath, archive_name: str) -> None:
    package = _build_compiled_package(Path(staging_directory.path).resolve())
    log.info("Packing %s", ", ".join(libraries))
    with tarfile.open(staging_directory.join_raw_path(archive_name), "w:gz", compresslevel=1, dereference=True) as tar:
        launcher = tarfile.TarInfo("bin/python")
        launcher.mode, launcher.size = 0o755, len(_LAUNCHER_SCRIPT)
        tar.addfile(launcher, io.BytesIO(_LAUNCHER_SCRIPT.encode()))
        tar.add(package, "site/sparktree", filter=_normalize_tar_entry)
        files = {
            str(file): path
            for library in libraries.values()
            for file in library.files or ()
            # A file whose name has "..", such as a script, is outside site-packages.
            if ".." not in file.parts and (path := Path(str(library.locate_file(file)))).is_file()
        }
        for name, path in files.items():
            tar.add(path, f"site/{name}", recursive=False, filter=_normalize_tar_entry)


def _find_required_distributions() -> dict[str, Distribution]:
    """Return sparktree's transitive dependencies by name, except for extras and `_CLUSTER_PROVIDED_PACKAGES`."""
    libraries: dict[str, Distribution] = {}
    pending_names = ["sparktree"]
    while pending_names:
        name = canonicalize_name(pending_names.pop())
        if name in libraries or name in _CLUSTER_PROVIDED_PACKAGES:
            continue
        try:
            libraries[name] = library = distribution(name)
        except PackageNotFoundError:
            raise StoreError(
                f"{name} is not installed here, so it cannot be packed. Install sparktree with pip."
            ) from None
        if not library.files or (library.read_text("INSTALLER") or "").strip() == "conda":
            raise StoreError(
                f"{name} was not installed from a wheel, so it cannot be moved. Pack from a new virtual environment, "
                "or use conda-pack."
            )
        pending_names += [
            requirement.name
            for requirement in map(Requirement, library.requires or [])
            if not requirement.marker or requirement.marker.evaluate({"extra": ""})
        ]
    del libraries["sparktree"]
    return dict(sorted(libraries.items()))


def _build_compiled_package(scratch_directory: Path) -> Path:
    """Copy sparktree into `scratch_directory`, compile each subpackage's kernels into the copy, and return its path."""
    log.info("Compiling the kernels")
    package, cache = scratch_directory / "sparktree", scratch_directory / "cache"
    shutil.copytree(
        Path(__file__).parents[1], package, ignore=shutil.ignore_patterns("__pycache__", PRECOMPILED_DIRECTORY_NAME)
    )
    for source in package.rglob("*.py"):
        mtime = int(source.stat().st_mtime)  # numba's cache checks it, and tar may round it to seconds
        os.utime(source, (mtime, mtime))
    environment = os.environ | {"PYTHONPATH": str(scratch_directory), "NUMBA_CACHE_DIR": str(cache)}
    process = subprocess.run(
        [sys.executable, "-m", COMPILER_MODULE], cwd=scratch_directory, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        cause = get_first_line(process.stderr.strip().rpartition("\n")[2])
        raise StoreError(f"The kernels did not compile ({cause}). Check that training works here.")
    for cache_directory in cache.glob("sparktree/*/*_*/"):
        cache_directory.rename(package / cache_directory.name.rpartition("_")[0] / PRECOMPILED_DIRECTORY_NAME)
    return package


def _normalize_tar_entry(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Make `entry` readable by all users, because executors run as another user, and truncate its mtime."""
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    entry.mode, entry.mtime = 0o755 if entry.mode & 0o100 else 0o644, int(entry.mtime)
    return entry
