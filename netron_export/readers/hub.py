"""Sources on the Hugging Face Hub: ``hf://owner/repo[@revision][/path]``. Only these reach the network.

Such a source keeps its name until a model is read or run, so that only the files in question are fetched.
"""

from __future__ import annotations

import io
import json
import mmap
import os
import posixpath
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import quote, unquote

from netron_export.errors import ExportError, first_line, require
from netron_export.graph.desc import GraphDesc
from netron_export.readers.files import without_shard
from netron_export.support import output, progress

# `Path` makes one slash of the two, and on Windows turns them round.
_SCHEME = re.compile(r"hf:[/\\]+")
_ADDRESS = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(refs/(?:pr|convert)/[\w.-]+|[^/]+))?(?:/(.*))?")
# How protobuf spells the entry of a tensor's external data that names its file, up to the name's length.
_LOCATION = re.compile(rb"\n\x08location\x12([\x80-\xff]?[\x00-\x7f])")
_RANGE_BYTES = 1 << 20


class Address(NamedTuple):
    """A repository, or a file or folder in it. Without a revision, it is that of the main branch."""

    repo: str
    revision: str | None
    path: str

    def __str__(self) -> str:
        revision = f"@{quote(self.revision, safe='')}" if self.revision else ""
        return f"hf://{self.repo}{revision}/{self.path}".removesuffix("/")

    @property
    def name(self) -> str:
        """That of the file or folder, or else of the repository."""
        return posixpath.basename(self.path or self.repo)

    def at(self, path: str) -> Address:
        return self._replace(path=path)


class _Listing(NamedTuple):
    """The files of a repository at one commit."""

    commit: str
    files: list[str]


def address_of(source: object) -> Address | None:
    """Return the parts of an ``hf://`` source, or ``None`` for any other source. It does not reach the network."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else ""
    if not (scheme := _SCHEME.match(text)):
        return None
    parts = _ADDRESS.fullmatch(text[scheme.end() :].replace("\\", "/"))
    steps = [step for step in (parts[3] or "").split("/") if step not in ("", ".")] if parts else []
    revision = unquote(parts[2]) if parts and parts[2] else None
    if parts is None or ".." in steps or ".." in (revision or "") or not text.isprintable():
        raise ExportError(f"{text}: this is no name on the hub. Write hf://owner/repo[@revision][/path].")
    return Address(parts[1], revision, "/".join(steps))


@contextmanager
def _client() -> Iterator[Any]:
    """Give ``huggingface_hub`` without its telemetry, bars and warnings. The user's own calls keep their settings."""
    hub = require("huggingface_hub", "a source on the hub")
    constants, utils = (require(f"huggingface_hub.{name}", "a source on the hub") for name in ("constants", "utils"))
    with ExitStack() as undo:
        undo.callback(setattr, constants, "HF_HUB_DISABLE_TELEMETRY", constants.HF_HUB_DISABLE_TELEMETRY)
        constants.HF_HUB_DISABLE_TELEMETRY = True
        undo.callback(utils.logging.set_verbosity, utils.logging.get_verbosity())
        utils.logging.set_verbosity_error()
        if constants.HF_HUB_DISABLE_PROGRESS_BARS is None and not utils.are_progress_bars_disabled():
            undo.callback(utils.enable_progress_bars)
            utils.disable_progress_bars()
        yield hub


def _refusal(hub: Any, address: Address, error: Exception) -> ExportError | None:
    """Return the line for a request that the hub refused, or ``None`` if it gave no answer."""
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, hub.errors.GatedRepoError):
        reason = "this model is gated. Accept its terms on its page, and log in with `hf auth login` or set HF_TOKEN"
    elif isinstance(error, hub.errors.RevisionNotFoundError):
        reason = f"the repository has no revision {address.revision or 'main'!r}. Name a branch, a tag or a commit"
    elif isinstance(error, hub.errors.HFValidationError):
        reason = "this is no name on the hub. Write hf://owner/repo[@revision][/path]"
    elif status in (401, 403, 404):
        reason = "the hub has no such model, or it is private. Check the name, or log in with `hf auth login`"
    else:
        return None
    return ExportError(f"{address}: {reason}.")


def _out_of_reach(hub: Any, address: Address, error: Exception) -> ExportError:
    if isinstance(error, hub.errors.OfflineModeIsEnabled):
        return ExportError(f"{address}: it is not in the cache, and offline mode is on. Unset HF_HUB_OFFLINE.")
    return ExportError(
        f"{address}: it is not in the cache, and the hub cannot be reached ({first_line(error)}). Check the network."
    )


def _listing_file(hub: Any, address: Address) -> Path:
    """The cache may hold a part of a repository, which a gate must not take for the whole. So the list is kept."""
    name = quote(f"{address.repo}@{address.revision or 'main'}", safe="")
    return Path(hub.constants.HF_ASSETS_CACHE, "netron-export", f"{name}.json")


def _last_listing(hub: Any, address: Address) -> _Listing | None:
    try:
        return _Listing(*json.loads(_listing_file(hub, address).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _listing(hub: Any, address: Address) -> tuple[_Listing | None, Exception | None]:
    """Return what the repository holds. If the hub is out of reach, return what it last held, with the reason."""
    try:
        info = hub.model_info(address.repo, revision=address.revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
    except Exception as error:  # its releases use different HTTP clients, whose errors share no other base
        if refusal := _refusal(hub, address, error):
            raise refusal from error
        return _last_listing(hub, address), error
    listing = _Listing(info.sha, sorted(file.rfilename for file in info.siblings or ()))
    if listing != _last_listing(hub, address):
        with suppress(OSError, ExportError):  # a cache may be read-only
            _listing_file(hub, address).parent.mkdir(parents=True, exist_ok=True)
            output.write(_listing_file(hub, address), json.dumps(listing).encode())
    return listing, None


def _missing(address: Address) -> ExportError:
    return ExportError(f"{address}: the repository has no such file or folder. Check the path.")


def files_below(address: Address) -> list[str]:
    """Return the paths of all files in a repository or in a folder of it, from there."""
    with _client() as hub:
        listing, outage = _listing(hub, address)
        if listing is None:
            assert outage is not None
            raise _out_of_reach(hub, address, outage)
    folder = f"{address.path}/" if address.path else ""
    files = [file.removeprefix(folder) for file in listing.files if file.startswith(folder)]
    if address.path and not files and address.path not in listing.files:
        raise _missing(address)
    return files


def _in_cache(hub: Any, address: Address, listing: _Listing | None) -> Path | None:
    revision = listing.commit if listing else address.revision
    found = hub.try_to_load_from_cache(address.repo, address.path, revision=revision)
    return Path(found) if isinstance(found, str) else None


def cached(address: Address) -> Path | None:
    """Return a file's place in the cache if it is there, without reaching the network."""
    with _client() as hub, suppress(ValueError):
        return _in_cache(hub, address, _last_listing(hub, address))
    return None


def _weight_files(name: str, model: Path, files: list[str]) -> list[str]:
    """Return the paths in the repository at which the model ``name`` may keep its weights."""
    stem, suffix = posixpath.splitext(name)
    if suffix.lower() in (".gguf", ".safetensors"):
        folder, whole = posixpath.dirname(name), without_shard(name)
        settings = f"{whole}.index.json", posixpath.join(folder, "config.json")
        return [file for file in files if without_shard(file) == whole or file in settings]
    if suffix.lower() == ".xml":
        return [f"{stem}.bin"]
    if suffix.lower() != ".onnx" or not model.stat().st_size:
        return []
    locations = set()
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        for found in _LOCATION.finditer(content):  # parsing would copy all the weights that the model holds itself
            length = sum((byte & 0x7F) << 7 * at for at, byte in enumerate(found[1]))
            locations.add(content[found.end() : found.end() + length].decode(errors="replace"))
    return sorted(posixpath.normpath(posixpath.join(posixpath.dirname(name), one)) for one in locations)


def _download(hub: Any, address: Address, listing: _Listing | None, outage: Exception | None) -> Path:
    if found := _in_cache(hub, address, listing):
        return found
    if outage is not None:
        raise _out_of_reach(hub, address, outage)
    if listing is None or address.path not in listing.files:
        raise _missing(address)
    progress.report(f"fetching {address.name}")
    try:
        return Path(hub.hf_hub_download(address.repo, address.path, revision=listing.commit))
    except Exception as error:
        cause = error.__cause__ if isinstance(error.__cause__, Exception) else error
        raise (
            _refusal(hub, address, error)
            or _refusal(hub, address, cause)
            or ExportError(f"{address}: the download failed ({first_line(cause)}). Check the network and the disk.")
        ) from error


def fetch(address: Address, with_weights: bool = False) -> Path:
    """Return a file's place in the cache. The files of its weights come from the same commit, and lie beside it."""
    with _client() as hub:
        listing, outage = _listing(hub, address)
        model = _download(hub, address, listing, outage)
        for name in _weight_files(address.path, model, listing.files if listing else []) if with_weights else ():
            if listing is None or name in listing.files:  # of one that is lost, the reader tells
                _download(hub, address.at(name), listing, outage)
    return model


class _Shelf(NamedTuple):
    """A folder of a repository. Of a file that is not in the cache, only the ranges that are read are fetched."""

    hub: Any
    folder: Address
    listing: _Listing | None
    outage: Exception | None

    def _at(self, name: str) -> Address:
        return self.folder.at(posixpath.join(self.folder.path, name))

    def has(self, name: str) -> bool:
        address = self._at(name)
        return address.path in self.listing.files if self.listing else bool(_in_cache(self.hub, address, None))

    @contextmanager
    def open(self, name: str) -> Iterator[tuple[IO[bytes], int]]:
        hub, address, listing = self.hub, self._at(name), self.listing
        if name.endswith(".json") or self.outage or not self.has(name) or _in_cache(hub, address, listing):
            path = _download(hub, address, listing, self.outage)
            with path.open("rb") as file:
                yield file, path.stat().st_size
            return
        assert listing is not None
        progress.report(f"reading {address.name}")
        ranges = _Ranges(hub, address, hub.hf_hub_url(address.repo, address.path, revision=listing.commit))
        yield io.BufferedReader(ranges, _RANGE_BYTES), ranges.size


class _Ranges(io.RawIOBase):
    """A file on the hub that is read by ranges. ``HfFileSystem`` would ask for the repository's tree once more."""

    def __init__(self, hub: Any, address: Address, url: str) -> None:
        self.hub, self.address, self.url, self.position = hub, address, url, 0
        with self._asking():
            self.size: int = hub.get_hf_file_metadata(url).size

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise _refusal(self.hub, self.address, error) or _out_of_reach(self.hub, self.address, error) from error

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        if (count := min(len(buffer), self.size - self.position)) <= 0:
            return 0
        utils, last = self.hub.utils, self.position + count - 1
        headers = {**utils.build_hf_headers(), "Range": f"bytes={self.position}-{last}", "Accept-Encoding": "identity"}
        with self._asking(), utils.get_session().stream("GET", self.url, headers=headers, timeout=60) as response:
            utils.hf_raise_for_status(response)
            skipped = 0 if response.status_code == 206 else self.position  # a mirror may send it all
            content = bytearray()
            for chunk in response.iter_bytes():
                content += chunk[skipped:]
                skipped = max(skipped - len(chunk), 0)
                if len(content) >= count:
                    break
            buffer[:count] = content[:count]
        self.position += count
        return count


def read_checkpoint(address: Address) -> GraphDesc:
    """Return the modules of a GGUF or safetensors file, of which only the headers are fetched."""
    from netron_export.readers.checkpoint import read_from

    with _client() as hub:
        shelf = _Shelf(hub, address.at(posixpath.dirname(address.path)), *_listing(hub, address))
        try:
            return read_from(shelf, address.name)
        except ExportError as error:
            if str(error).startswith("hf://"):
                raise
            raise ExportError(f"{address}: {error}") from error
