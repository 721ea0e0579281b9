"""Opens a path or URI through Arrow's file systems: local, S3, GCS, Azure and HDFS. Runs on the driver."""

import copy
import errno
import os
import re
import string
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from sparktree.errors import StoreError, get_first_line
from sparktree.masking import redact_secrets
from sparktree.paths import is_uri

PathOrUri = str | os.PathLike[str]

_OBJECT_STORE_TYPES = ("s3", "gcs", "abfs")


class StoragePath:
    """A file or directory: `path` within `filesystem`. `display_path` has no credentials, and is for messages."""

    def __init__(self, location: PathOrUri) -> None:
        location = os.fspath(location)
        self.uri, self.display_path = location, redact_secrets(location)
        if not location:
            raise StoreError("The path is empty. Give a directory or a URI.")
        with self.translate_io_errors("open"):
            if is_uri(location):
                # Spark's users write s3a:// for what Arrow calls s3://, and leave spaces and letters unescaped.
                uri = quote(re.sub(r"^s3[an]:", "s3:", location), safe=string.punctuation, errors="surrogateescape")
                self.filesystem, self.path = fs.FileSystem.from_uri(uri)
            else:
                self.filesystem, self.path = fs.LocalFileSystem(), os.path.abspath(os.path.expanduser(location))
        self.path = self.path.rstrip("/") or "/"

    @property
    def is_local(self) -> bool:
        return bool(self.filesystem.type_name == "local")

    def join_raw_path(self, name: str) -> str:
        """Return the path of the entry `name`, as a string for `filesystem`."""
        return f"{self.path}/{name}"

    def join_path(self, name: str, display_path: str | None = None) -> "StoragePath":
        """Return the entry `name` of this directory. `display_path`, if given, stands for it in messages."""
        return self._with_path(self.join_raw_path(name), display_path or f"{self.display_path.rstrip('/')}/{name}")

    def _with_path(self, path: str, display_path: str) -> "StoragePath":
        """Return `path` on the same file system."""
        other = copy.copy(self)
        other.path, other.display_path = path, display_path
        return other

    def read_file(self, name: str) -> bytes:
        with (
            self.join_path(name).translate_io_errors("read"),
            self.filesystem.open_input_stream(self.join_raw_path(name), compression=None) as stream,
        ):
            return stream.read()

    def create_file(self, name: str) -> pa.NativeFile:
        """Create or truncate the file `name`, and return its output stream."""
        return self.filesystem.open_output_stream(self.join_raw_path(name), compression=None)

    def write_file(self, name: str, content: bytes) -> None:
        with self.create_file(name) as stream:
            stream.write(content)

    def make_directory(self) -> None:
        """Create this directory and its parents.

        Object stores need none, and Arrow's create_dir would access the bucket and every parent prefix, which
        credentials that are scoped to one prefix do not allow.
        """
        if self.filesystem.type_name not in _OBJECT_STORE_TYPES:
            self.filesystem.create_dir(self.path)

    def transfer_file(self, source_path: str, name: str) -> None:
        """Create or replace the file `name` in one step, from `source_path`, which may remain.

        Object stores copy, because Azure has no move without a hierarchical namespace.
        """
        if self.filesystem.type_name in _OBJECT_STORE_TYPES:
            self.filesystem.copy_file(source_path, self.join_raw_path(name))
        else:
            self.join_path(name).split_path()[0].make_directory()
            self.filesystem.move(source_path, self.join_raw_path(name))

    def follow_symlink(self) -> "StoragePath":
        """Return the target of this path if it is a local symlink, and otherwise a copy of this path."""
        is_symlink = self.is_local and os.path.islink(self.path)
        return self._with_path(os.path.realpath(self.path) if is_symlink else self.path, self.display_path)

    def discard_entry(self, name: str, is_directory: bool = False) -> None:
        """Delete the entry `name`, ignoring errors."""
        with suppress(OSError, pa.ArrowException):
            (self.filesystem.delete_dir if is_directory else self.filesystem.delete_file)(self.join_raw_path(name))

    def split_path(self) -> "tuple[StoragePath, str]":
        """Return the parent directory and the base name."""
        parent_path, _, name = self.path.rpartition("/")
        return self._with_path(parent_path or "/", os.path.dirname(self.display_path) or "."), name

    def is_file(self) -> bool:
        with self.translate_io_errors("open"):
            try:
                return bool(self.filesystem.get_file_info(self.path).is_file)
            except OSError:
                if self.filesystem.type_name not in _OBJECT_STORE_TYPES:
                    raise
        self.list_entries()  # credentials for `prefix/*` may list it, but not read the key `prefix`
        return False

    def reject_file(self, remedy: str) -> None:
        """Raise StoreError, ending with the sentence `remedy`, if this path is a file."""
        if self.is_file():
            raise StoreError(f"{self.display_path} is a file. {remedy}")

    def list_names(self) -> list[str]:
        """Return the sorted names in this directory; none if it does not exist."""
        return [entry.base_name for entry in self.list_entries()]

    def list_entries(self, recursive: bool = False) -> list[fs.FileInfo]:
        """Return the entries of this directory, sorted by path; none if it does not exist."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self.translate_io_errors("list"):
            try:
                entries = self.filesystem.get_file_info(selector)
            except FileNotFoundError:  # another job created the directory just as Arrow found it absent
                entries = self.filesystem.get_file_info(selector)
        return sorted(entries, key=lambda entry: entry.path)

    def list_files(self) -> dict[str, fs.FileInfo]:
        """Return the files under this directory, at any depth, by their relative paths."""
        entries = self.list_entries(recursive=True)
        return {entry.path.removeprefix(f"{self.path}/"): entry for entry in entries if entry.is_file}

    @contextmanager
    def translate_io_errors(self, verb: str) -> Iterator[None]:
        """Convert an I/O error to a StoreError that says "Cannot `verb`" this path, without credentials."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            cause = (
                os.strerror(error_number) if (error_number := getattr(error, "errno", None)) else get_first_line(error)
            )
            raise StoreError(
                f"Cannot {verb} {self.display_path}: {redact_secrets(cause).rstrip('.')}. "
                "Check the path and its permissions."
            ) from None


def flush_to_disk(path: str) -> None:
    """Flush the local file or directory `path`, so that a power failure cannot keep a commit but lose its files."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):  # some FUSE mounts have no fsync
            raise
    finally:
        os.close(descriptor)
