"""Protection of an edited report.html. A generated page ends with a digest of its own content."""

import logging
from hashlib import sha256
from itertools import count
from pathlib import Path


def append_digest(path: Path) -> None:
    """Append an HTML comment with the digest of the page at `path`."""
    content = path.read_bytes()
    path.write_bytes(content + _format_digest_comment(content))


def preserve_if_edited(path: Path) -> None:
    """Rename the page at `path` to report-edited-N.html unless it matches its own digest."""
    if not path.is_file():
        return
    page = path.read_bytes()
    content = page[: -len(_format_digest_comment(b""))]
    if page == content + _format_digest_comment(content):
        return
    candidates = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
    target = path.rename(next(c for c in candidates if not c.exists(follow_symlinks=False)))
    logging.getLogger("qqcover").warning(f"{path} may have been edited, so it is kept as {target}.")


def _format_digest_comment(content: bytes) -> bytes:
    return f"<!-- sha256 {sha256(content).hexdigest()} -->\n".encode()
