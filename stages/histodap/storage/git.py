"""Keeps files that hold identifiers out of git."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from histodap.compute.progress import say
from histodap.storage.files import display_path, write_text


def run_git(directory: Path, *arguments: str) -> str:
    """Its output, which is empty without git or outside a repository."""
    if not shutil.which("git"):
        return ""
    process = subprocess.run(["git", *arguments], cwd=directory, capture_output=True, text=True)
    return process.stdout if process.returncode == 0 else ""


def set_ignored(directory: Path, names: Sequence[str], is_ignored: bool) -> None:
    """Add these files to the directory's .gitignore, or remove them from it."""
    path = directory / ".gitignore"
    patterns = [f"/{name}" for name in names]
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    lines = [line for line in lines if line not in patterns]
    if is_ignored:
        lines += patterns
    if lines:
        write_text(path, "\n".join(lines) + "\n")
    else:
        path.unlink(missing_ok=True)
    # Git goes on staging a file that it tracks, whatever .gitignore says.
    for name in run_git(directory, "ls-files", "--", *names).split() if is_ignored else ():
        run_git(directory, "rm", "--cached", "--force", "--", name)
        say(f"{display_path(directory / name)} holds identifiers, so git no longer tracks it.")


def exclude_locally(root: Path, paths: Iterable[Path]) -> None:
    """Ignore these paths below `root` in git's own exclude file, which is never committed."""
    output = run_git(root, "rev-parse", "--show-toplevel", "--git-path", "info/exclude")
    if not output:
        return
    top_level, exclude_file = (root / line for line in output.splitlines())
    exclude_file.parent.mkdir(exist_ok=True)
    with exclude_file.open("a", encoding="utf-8") as file:
        for path in sorted(paths):
            name = path.relative_to(top_level.resolve()).as_posix()
            file.write("\n/" + re.sub(r"([\\*?\[ ])", r"\\\1", name))
        file.write("\n")
