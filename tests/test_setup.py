"""Which instruction sets setup.py builds, and how often bin/setup builds them."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.conftest import ROOT

X86 = {"baseline", "avx2", "avx512", "avx512vnni"}
FAT = "clang -arch arm64 -arch x86_64 -O2"


@pytest.fixture
def isa_flags(monkeypatch):
    monkeypatch.delenv("ARCHFLAGS", raising=False)
    modules = {name: mock.Mock(build_ext=object) for name in ("setuptools", "setuptools.command.build_ext")}
    with mock.patch.dict(sys.modules, modules):
        return runpy.run_path(str(ROOT / "setup.py"))["isa_flags"]


@pytest.mark.parametrize(
    ("platform", "command", "wanted"),
    [
        ("linux-x86_64", "gcc", X86),
        ("linux-aarch64", "gcc", {"neon"}),
        ("linux-ppc64le", "gcc", {"baseline"}),
        ("macosx-11.0-arm64", "clang", {"neon"}),
        ("macosx-10.9-x86_64", "clang", X86),
        ("macosx-10.9-universal2", FAT, X86 | {"neon"}),
        ("macosx-10.9-universal2", "clang", X86 | {"neon"}),
    ],
)
def test_each_platform_gets_its_kernels(isa_flags, platform, command, wanted):
    chosen = isa_flags(platform, command)
    assert set(chosen) == wanted
    for isa, flags in chosen.items():
        architectures = re.findall(r"-arch (\S+)", " ".join(flags))
        assert architectures == ["arm64" if isa == "neon" else "x86_64"] * platform.startswith("macosx")


def test_archflags_narrow_a_universal_build(isa_flags, monkeypatch):
    monkeypatch.setenv("ARCHFLAGS", "-arch arm64")
    assert isa_flags("macosx-10.9-universal2", FAT) == {"neon": ["-arch", "arm64"]}


def test_a_universal_build_has_every_set_that_the_c_refers_to(isa_flags):
    named = re.findall(r"\bX\((\w+), ", (ROOT / "thconv_cli/backends/kernels/isa.c").read_text())
    assert set(named) == set(isa_flags("macosx-10.9-universal2", FAT))


def test_extras_do_not_build_the_package_again(workdir):
    for name in "bin/setup", "setup.cfg", "setup.py", "pyproject.toml":
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy2(ROOT / name, name)
    Path("thconv_cli").symlink_to(ROOT / "thconv_cli")
    Path(".venv/bin").mkdir(parents=True)
    for name in "python", "pip":
        note_pip = 'if [ "$2" = pip ]; then shift 5; echo "$1" $([ -d "$2" ] || cat "$2") >>calls; exit; fi'
        Path(".venv/bin", name).write_text(f'#!/bin/sh\n{note_pip}\nexec "{sys.executable}" "$@"\n')
        os.chmod(f".venv/bin/{name}", 0o755)

    for extras in [], ["onnx,torch"], ["torch"], []:
        subprocess.run(["bin/setup", *extras], check=True, capture_output=True)
    calls = [re.sub(r">=\S+", "", line) for line in Path("calls").read_text().splitlines()]
    assert calls == ["--editable", "--requirement onnx", "--requirement torch"]
    assert b"no extra 'sound'" in subprocess.run(["bin/setup", "sound"], capture_output=True).stderr
