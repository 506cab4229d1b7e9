"""Finds the code blocks of a Markdown page, and turns them into one shell script."""

import itertools
import re
import shlex
import textwrap
from pathlib import Path
from typing import NamedTuple

BEFORE = Path(__file__).parent / "before"

FENCED = r"^(?P<margin> *)```(?P<language>\w*)\n(?P<fenced>(?:.*\n)*?)(?P=margin)```$"
INDENTED = r"(?<=\n\n)(?P<indented>(?: {4}.*\n)+)"

# A fragment of C++ is the body of a function that has these around it.
CPP_PROGRAM = """
#include "client/cpp/cluster.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
namespace sparsed {
absl::Status Run() {
  SPARSED_ASSIGN_OR_RETURN(const HostObject x, formats::ReadFile("x.npy"));
  BODY
  return absl::OkStatus();
}
}
int main() {
  const absl::Status status = sparsed::Run();
  fmt::print("{}\\n", status.ToString());
  return status.ok() ? 0 : 1;
}
"""
# It is built against an installed client, with the CUDA toolkit out of sight.
CPP_PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(snippet LANGUAGES C CXX)
set(CMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit ON)
find_package(sparsed REQUIRED COMPONENTS client)
add_executable(snippet main.cc)
target_link_libraries(snippet sparsed::client sparsed::formats)
"""


class Snippet(NamedTuple):
    line: int
    language: str
    text: str


def snippets_of(page):
    """A block without a language counts as commands, so that none is passed over by mistake."""
    text = page.read_text()
    for found in re.finditer(f"{FENCED}|{INDENTED}", text, re.MULTILINE):
        code = textwrap.dedent(found["fenced"] or found["indented"])
        yield Snippet(text.count("\n", 0, found.start()) + 1, found["language"] or "sh", code)


def write(name, text):
    return f"printf %s {shlex.quote(text)} >{shlex.quote(name)}\n"


def before(page, suffix):
    """What makes the files and variables that the page takes for granted."""
    path = BEFORE / f"{page.stem}.{suffix}"
    return path.read_text() if path.exists() else ""


def script_of(page, snippets, around):
    """`around` wraps the commands of a block. Python blocks in a row are one program."""
    script = before(page, "sh")
    for language, group in itertools.groupby(snippets, lambda snippet: snippet.language):
        if language == "python":
            program = before(page, "py") + "\n".join(snippet.text for snippet in group)
            script += write("snippet.py", program) + "python snippet.py\n"
            continue
        for snippet in group:
            if language == "sh":
                script += around(snippet.text)
            elif language == "yaml":  # Its first line is a comment with the file's name.
                script += write(re.match(r"# (\S+)\n", snippet.text)[1], snippet.text)
            elif language == "cpp":
                script += "mkdir -p snippet; cmake --install build --prefix prefix\n"
                script += write("snippet/main.cc", CPP_PROGRAM.replace("BODY", snippet.text))
                script += write("snippet/CMakeLists.txt", CPP_PROJECT)
                script += 'cmake -S snippet -B snippet -DCMAKE_PREFIX_PATH="$PWD/prefix"\n'
                script += "cmake --build snippet\nsnippet/snippet\n"
            else:
                raise AssertionError(f"{page}: line {snippet.line}: cannot run {language}")
    return script
