"""Installs Biome, the page's linter, beside this Python. Its makers' package holds one program, which needs no Node."""

import io
import os
import platform
import re
import sys
import tarfile
from pathlib import Path
from urllib.request import urlopen

VERSION = "2.6.11"
# The builds for musl are static, so they run on every Linux.
PACKAGES = {
    ("Linux", "x86_64"): "cli-linux-x64-musl",
    ("Linux", "aarch64"): "cli-linux-arm64-musl",
    ("Darwin", "x86_64"): "cli-darwin-x64",
    ("Darwin", "arm64"): "cli-darwin-arm64",
}


def registry():
    """Return the registry that npm would ask, so that a user's mirror is kept."""
    for name in "npm_config_registry", "NPM_CONFIG_REGISTRY":
        if os.environ.get(name):
            return os.environ[name]
    for settings in Path(".npmrc"), Path.home() / ".npmrc":
        if not settings.exists():
            continue
        line = re.search(r"""(?m)^\s*registry\s*=\s*["']?([^\s"']+)""", settings.read_text("utf-8"))
        if line:
            return line[1]
    return "https://registry.npmjs.org"


def main():
    program = Path(sys.executable).with_name("biome")
    by_hand = f"put Biome {VERSION} at {program}"
    package = PACKAGES.get((platform.system(), platform.machine()))
    if package is None:
        sys.exit(f"No build of Biome is known for {platform.platform()}: {by_hand}")
    address = f"{registry().rstrip('/')}/@biomejs/{package}/-/{package}-{VERSION}.tgz"
    try:
        with urlopen(address, timeout=180) as answer, tarfile.open(fileobj=io.BytesIO(answer.read())) as archive:
            content = archive.extractfile("package/biome").read()
    except (OSError, tarfile.TarError) as error:
        sys.exit(f"Cannot fetch @biomejs/{package} ({error}): set NPM_CONFIG_REGISTRY, or {by_hand}")
    program.write_bytes(content)
    program.chmod(0o755)


if __name__ == "__main__":
    main()
