"""Find the web address of the book's repository."""

import os
import re
import subprocess
from pathlib import Path

import yaml

# https://user:token@host/owner/name.git, ssh://git@host:22/owner/name and git@host:owner/name
_REMOTE_PATTERN = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web_host>[\w.-]+(?::\d+)?)/|ssh://(?:[^/]*@)?(?P<ssh_host>[\w.-]+)(?::\d+)?/"
    r"|[\w.-]+@(?P<scp_host>[\w.-]+):)(?P<path>[\w.~-]+(?:/[\w.~-]+)+?)(?:\.git)?/?"
)


def convert_remote_to_url(remote: str) -> str | None:
    """The https address of the Git `remote`, without credentials. None if it is a local path or a host alias."""
    match = _REMOTE_PATTERN.fullmatch(remote.strip())
    if not match:
        return None
    host = match["web_host"] or match["ssh_host"] or match["scp_host"]
    is_named_host = re.fullmatch(r"[\w.-]+\.[a-z]{2,}(:\d+)?", host, re.IGNORECASE)
    return f"https://{host}/{match['path'].removesuffix('.git')}" if is_named_host else None


def _read_origin(book_directory: Path) -> str:
    if not (book_directory / ".git").exists():  # an enclosing repository is another project's
        return ""
    try:
        command = ["git", "config", "--get", "remote.origin.url"]
        return subprocess.run(command, cwd=book_directory, capture_output=True, text=True).stdout
    except FileNotFoundError:
        return ""


def find_repository_url(book_directory: Path) -> str | None:
    """The repository of the book in `book_directory`: from _config.yml, GitHub Actions or the remote `origin`."""
    config = yaml.safe_load((book_directory / "_config.yml").read_bytes())
    configured_url = (config.get("repository") or {}).get("url") or ""
    server_url = os.environ.get("GITHUB_SERVER_URL", "https://github.com")
    actions_url = f"{server_url}/{os.environ.get('GITHUB_REPOSITORY', '')}"
    remotes = (configured_url, actions_url, _read_origin(book_directory))
    return next(filter(None, map(convert_remote_to_url, remotes)), None)
