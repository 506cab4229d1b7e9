"""Presses Tab in real shells."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import BIN, ENVIRONMENT

CASES = {
    "spg": "spgemm",
    "--json spmv a b --tra": "--json spmv a b --transpose",
    "gen pois": "gen poisson2d",
    "put x --dtype bf": "put x --dtype bf16",
    "spmv --format tr": "spmv --format triplets",
    "run swe": "run sweep.yaml",
    "solve --precond am": "solve --precond amg",
    "solve --near": "solve --near-nullspace",
    "spmv @sti": "spmv @stiff;ness 1",
    "spmv @a:": "spmv @a:b",
}
SHELLS = {
    "bash": (["--norc", "-i"], "source <(sparsectl completion bash)"),
    "zsh": (
        ["-f", "-i"],
        "bindkey -e; autoload compinit; compinit -uD; . <(sparsectl completion zsh)",
    ),
}


@pytest.fixture
def environment(server):
    Path("sweep.yaml").touch()
    for name in ("@stiff;ness 1", "@a:b"):
        server.ctl("gen", "ones", "--size=1", "-o", name)
    path = f"{BIN}:{os.environ['PATH']}"
    return ENVIRONMENT | {"PATH": path, "SPARSED_SERVER": server.address, "HOME": os.getcwd()}


def require(shell):
    return shutil.which(shell) or pytest.skip(f"{shell} is not installed")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_the_line(environment, shell):
    flags, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    words = ["setsid", "--ctty", "--wait", require(shell), *flags]
    with subprocess.Popen(words, stdin=theirs, stdout=theirs, stderr=theirs, env=environment):

        def enter(keys):
            """Runs the line as the arguments of `show`, which Ctrl-A puts before it."""
            os.write(ours, f"{keys}\x01show \n".encode())
            seen = ""
            while not (shown := re.search(r"<<(.*)>>[\s\S]*READY>", seen)):
                assert select.select([ours], [], [], 30)[0], seen
                seen += os.read(ours, 4096).decode()
            return shown[1]

        try:
            show = """show() { printf '%s%s%s>\\n' '<' "<$*" '>'; }"""
            os.write(ours, f"{show}; {setup}; PS1=READY'>'\n".encode())
            while b"READY>" not in os.read(ours, 4096):
                pass
            for typed, completed in CASES.items():
                assert enter(f"sparsectl {typed}\t") == f"sparsectl {completed}"
        finally:
            os.close(ours)
            os.close(theirs)


def test_fish_offers_the_same(environment):
    script = "sparsectl completion fish | source; for line in $argv; complete -C $line; end"
    lines = [f"sparsectl {typed}" for typed in CASES]
    words = [require("fish"), "--no-config", "-c", script, *lines]
    offered = subprocess.check_output(words, env=environment, text=True).splitlines()
    for offer, completed in zip(offered, CASES.values(), strict=True):
        assert completed.endswith(offer.split("\t")[0])
