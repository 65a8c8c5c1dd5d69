"""One file over HTTP: resumed, retried, and checked before it gets its name."""

import html
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

import requests
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

import histodap
from histodap.errors import HistodapError
from histodap.storage.files import PARTIAL_SUFFIX, display_path

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.5
MAX_PAUSE_SECONDS = 900
_CHUNK = 1 << 16
_SPARE_BYTES = 200_000_000
_WORTH_RETRYING = (408, 416, 429)
_MAX_REASON_LENGTH = 300
_MARKUP = re.compile(r"<(style|script)\b.*?(</\1>|$)|<[^<>]*>", re.DOTALL | re.IGNORECASE)


class BadDownloadError(Exception):
    """This attempt failed, and another might not."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def require_space(folder: Path, needed: int, purpose: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if needed and needed + _SPARE_BYTES > free:
        raise HistodapError(
            f"{purpose} needs {needed / 1e9:.1f} GB in {display_path(folder)}, "
            f"which has {free / 1e9:.1f} GB free"
        )


def fetch(
    url: str,
    target: Path,
    size: int | None,
    check: Callable[[Path], None],
    advance: Callable[[int], None] = lambda _: None,
) -> None:
    """Download `url` unless `target` is there. `check` raises BadDownloadError on wrong content."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(target.name + PARTIAL_SUFFIX)
    failures = furthest = 0
    while True:
        try:
            _transfer(url, partial, size, advance)
            try:
                check(partial)
            except BadDownloadError:
                partial.unlink()
                raise
        except (BadDownloadError, requests.RequestException) as error:
            reached = partial.stat().st_size if partial.exists() else 0
            # A slow line that keeps getting further deserves more attempts than a dead one.
            failures = 0 if reached > furthest else failures + 1
            furthest = max(furthest, reached)
            if failures >= ATTEMPTS:
                raise HistodapError(f"could not download {url}: {error}") from None
            asked = error.retry_after if isinstance(error, BadDownloadError) else 0
            if asked > MAX_PAUSE_SECONDS:
                raise HistodapError(
                    f"could not download {url}: {error}, and asks to wait {asked / 60:,.0f} minutes"
                ) from None
            time.sleep(max(asked, FIRST_PAUSE_SECONDS * 2 ** (failures - 1)))
        else:
            partial.replace(target)
            return


def _transfer(url: str, partial: Path, size: int | None, advance: Callable[[int], None]) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    if have and have == size:
        return
    headers = {"Accept-Encoding": "identity", "User-Agent": f"histodap/{histodap.__version__}"}
    if have:
        headers["Range"] = f"bytes={have}-"
    with requests.get(url, headers=headers, stream=True, timeout=(20, 60)) as reply:
        status = reply.status_code
        if status == 416:
            partial.unlink(missing_ok=True)
        if status >= 500 or status in _WORTH_RETRYING:
            raise BadDownloadError(_describe_failure(reply), _retry_after(reply))
        if status not in (200, 206):
            raise HistodapError(f"could not download {url}: {_describe_failure(reply)}")
        chunks = reply.iter_content(_CHUNK)
        first = next(chunks, b"")
        if status == 200 and first.lstrip()[:14].lower().startswith((b"<!doctype html", b"<html")):
            raise BadDownloadError("the server sent a web page instead of the file")
        with partial.open("ab" if status == 206 else "wb") as file:
            for chunk in chain([first], chunks):
                file.write(chunk)
                advance(len(chunk))
                if size is not None and file.tell() > size:
                    file.truncate(0)
                    raise BadDownloadError(f"the file is larger than the expected {size:,} bytes")
    if size is not None and partial.stat().st_size != size:
        raise BadDownloadError(f"got {partial.stat().st_size:,} of {size:,} bytes")


def _describe_failure(reply: requests.Response) -> str:
    body = b""
    with suppress(requests.RequestException):
        body = next(reply.iter_content(_CHUNK), b"")
    return describe_response(reply.status_code, body.decode(errors="replace"))


def describe_response(status: int, body: str) -> str:
    """The status and the server's reason, on one line, without markup or control characters."""
    text = html.unescape(_MARKUP.sub(" ", body))
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return f"the server answered {status}" + (f": {text[:_MAX_REASON_LENGTH]}" if text else "")


def _retry_after(reply: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
    except InvalidHeader:
        return 0
