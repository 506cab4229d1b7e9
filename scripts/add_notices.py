#!/usr/bin/env python3
"""Copies into an unpacked wheel the licence notices of the Debian packages whose code it holds.

Those are the libraries that auditwheel bundled, and the ones whose headers were compiled.
Usage: add_notices.py BUILD_FOLDER UNPACKED_WHEEL
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# The sources of the C and C++ runtimes. A wheel takes those from the system that it runs on.
RUNTIMES = re.compile(r"glibc|linux|gcc-\d+")
FULL_TEXT = re.compile(r"/usr/share/common-licenses/[\w.+-]*\w")
HEADING = """\
This wheel holds code of these Debian or Ubuntu source packages, unchanged. Each has its notice in
the folder of its name, and `apt-get source NAME=VERSION` fetches it. The shared libraries are
files of their own, which you may replace.

"""
CUDA = """
The server also holds code of NVIDIA's: the CUDA runtime, under the CUDA Toolkit's licence;
NVTX and libcu++, under Apache-2.0 with LLVM exceptions; Thrust, under Apache-2.0; and CUB:

"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def package_of_each_file() -> dict[str, str]:
    """This is far quicker than dpkg-query --search."""
    return {
        path: files.stem.split(":")[0]
        for files in Path("/var/lib/dpkg/info").glob("*.list")
        for path in files.read_text(errors="replace").splitlines()
    }


def bundled_packages(wheel: Path, package_of: dict[str, str]) -> Iterator[str]:
    by_name = {os.path.basename(path): p for path, p in package_of.items() if "/lib/" in path}
    for library in wheel.glob("*.libs/*"):
        name = re.sub(r"-[0-9a-f]{8}(?=\.)", "", library.name, count=1)  # auditwheel adds a hash.
        if name not in by_name:
            sys.exit(f"add_notices.py: {name} is from no package, so its notice is unknown")
        yield by_name[name]


def source_of(package: str) -> tuple[str, str]:
    fields = "${source:Package} ${source:Version}\n"
    name, version, *_ = output_of("dpkg-query", "--show", "--showformat", fields, package).split()
    return name, version


def copy(notice: Path, to: Path) -> None:
    to.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(notice, to / notice.name)


def main() -> None:
    build, wheel = map(Path, sys.argv[1:])
    (metadata,) = wheel.glob("*.dist-info")
    licenses = metadata / "licenses"
    dependencies = set(output_of("ninja", "-C", build, "-t", "deps").split())
    headers = {os.path.normpath(path) for path in dependencies if path.startswith("/")}
    package_of = package_of_each_file()
    included = {package_of[path] for path in headers & package_of.keys()}
    sources = {source_of(package): package for package in included}
    sources = {key: package for key, package in sources.items() if not RUNTIMES.fullmatch(key[0])}
    sources |= {source_of(package): package for package in set(bundled_packages(wheel, package_of))}
    for (name, _), package in sources.items():
        notice = Path("/usr/share/doc", package, "copyright")
        copy(notice, licenses / name)
        for text in map(Path, FULL_TEXT.findall(notice.read_text(errors="replace"))):
            if text.exists():
                copy(text, licenses / "common-licenses")
    index = HEADING + "".join(f"{name}={version}\n" for name, version in sorted(sources))
    for header in headers:
        if header.endswith("/cub/config.cuh"):  # Its notice is its first comment.
            index += CUDA + Path(header).read_text().split("\n\n")[0] + "\n"
    (licenses / "README.txt").write_text(index)


if __name__ == "__main__":
    main()
