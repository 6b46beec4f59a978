"""A disk cache for measurements of photos, in `$CCNF_CACHE` or the user's cache directory.

An entry is one photo's tensors or record, named by a hash of the photo's bytes and the settings.
Entries are written atomically and are immutable, so any number of jobs can share the directory.
The least recently used entries are evicted to keep the cache within its size limit.
"""

import hashlib
import json
import math
import os
import zlib
from contextlib import suppress
from pathlib import Path

import msgspec
import platformdirs
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from .. import __version__
from ..core.files import write_atomic
from ..errors import InputError

#: Hex digits of the hash in an entry's path. The first `SUBDIR_DIGITS` name its subdirectory.
NAME_DIGITS = 40
SUBDIR_DIGITS = 2
#: Matches the entries, and no other file that `$CCNF_CACHE` may hold.
ENTRY_PATTERN = f"{'[0-9a-f]' * SUBDIR_DIGITS}/{'[0-9a-f]' * (NAME_DIGITS - SUBDIR_DIGITS)}.*"
#: The size limit in megabytes, unless `$CCNF_CACHE_MB` is set.
DEFAULT_LIMIT_MB = 2000
#: Eviction leaves this fraction of the limit free, and runs again once that much is written.
HEADROOM_FRACTION = 0.1
#: All jobs append one byte to this file for each `BYTES_PER_COUNT` bytes that they store, so its
#: size tells when eviction is due, without a scan of the entries.
COUNTER_FILE = ".ccnf-write-count"
BYTES_PER_COUNT = 1024


def get_entry_path(*key: object, suffix: str = ".safetensors") -> Path:
    """Return the path of the entry for `key`, whether or not the entry exists."""
    versioned_key = json.dumps([__version__, key], sort_keys=True)
    name = hashlib.sha256(versioned_key.encode()).hexdigest()
    directory = os.environ.get("CCNF_CACHE") or platformdirs.user_cache_dir("ccnf-torch")
    return Path(directory, name[:SUBDIR_DIGITS], name[SUBDIR_DIGITS:NAME_DIGITS] + suffix)


def read_tensors(path: Path) -> dict[str, Tensor] | None:
    """Read an entry's tensors, or return None if the entry is missing or corrupt."""
    try:
        return load(_read_entry(path))
    except (OSError, SafetensorError):
        return None


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    """Store named tensors as an entry. A failure to write is ignored."""
    _write_entry(path, save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}))


def read_record[Record: msgspec.Struct](path: Path, record_type: type[Record]) -> Record | None:
    """Read an entry's record, or return None if the entry is missing or corrupt."""
    try:
        return msgspec.msgpack.decode(zlib.decompress(_read_entry(path)), type=record_type)
    except (OSError, zlib.error, msgspec.DecodeError):
        return None


def write_record(path: Path, record: msgspec.Struct) -> None:
    """Store a record as an entry. A failure to write is ignored."""
    # At level 0, zlib compresses nothing but adds a checksum.
    _write_entry(path, zlib.compress(msgspec.msgpack.encode(record), level=0))


def _read_entry(path: Path) -> bytes:
    content = path.read_bytes()
    with suppress(OSError):  # a read-only cache is still valid
        os.utime(path)  # eviction orders the entries by modification time
    return content


def _write_entry(path: Path, content: bytes) -> None:
    limit = _get_limit_bytes()
    counter_path = path.parents[1] / COUNTER_FILE
    # A full or read-only cache must not fail the run.
    with suppress(OSError):
        write_atomic(path, content)
        with counter_path.open("ab") as counter:
            is_first_write = counter.tell() == 0
            counter.write(bytes(math.ceil(len(content) / BYTES_PER_COUNT)))
            written_bytes = counter.tell() * BYTES_PER_COUNT
        if is_first_write or written_bytes > HEADROOM_FRACTION * limit:
            os.truncate(counter_path, 1)
            _evict_entries(counter_path.parent, (1 - HEADROOM_FRACTION) * limit)


def _get_limit_bytes() -> int:
    megabytes = os.environ.get("CCNF_CACHE_MB") or str(DEFAULT_LIMIT_MB)
    if not megabytes.isdecimal():
        raise InputError(f"CCNF_CACHE_MB must be a non-negative integer, not {megabytes!r}")
    return int(megabytes) * 10**6


def _evict_entries(cache_directory: Path, max_bytes: float) -> None:
    """Delete the least recently used entries, until the others total at most `max_bytes`."""
    entries = []
    for path in cache_directory.glob(ENTRY_PATTERN):
        with suppress(FileNotFoundError):  # another job has evicted it
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    total_bytes = 0
    for _, size, path in sorted(entries, reverse=True):
        total_bytes += size
        if total_bytes > max_bytes:
            path.unlink(missing_ok=True)
