"""When a wheel's libraries are used. `test_native.py` builds a real wheel."""

import platform
import shutil
import subprocess
import sys

import pytest
import torch
from pydantic import ValidationError

from capsweep.models.native import compiler, recipes
from capsweep.models.settings import UncertainSettings

RECIPE = recipes.Recipe("warp.c", "float", recipes.USUAL_POSE)


@pytest.fixture
def origin(monkeypatch, tmp_path):
    """Tells whose library a computer gets. It has no compiler, and a wheel of stand-ins."""
    own = compiler.library_for(torch.ones(1), RECIPE.file)
    if own is None:
        pytest.skip("needs a C compiler")
    for source in recipes.SOURCES.glob("*.[ch]"):
        shutil.copy(source, tmp_path)
    monkeypatch.setattr(recipes, "SOURCES", tmp_path)
    for target in recipes.TARGETS:
        folder = tmp_path / recipes.CARRIED / target.folder()
        folder.mkdir(parents=True)
        shutil.copy(own._name, folder / RECIPE.name)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    monkeypatch.setattr(compiler, "_library", compiler._library.__wrapped__)

    def find(system="Linux", machine="x86_64", capability="AVX2"):
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
        library = compiler.library_for(torch.ones(1), RECIPE.file)
        return library and library.origin

    return find


def test_a_processor_gets_the_widest_vectors_that_it_has(origin):
    assert origin("Linux", "x86_64", "AVX512") == "prebuilt for Linux x86_64 AVX512"
    assert origin("Linux", "x86_64", "AVX2") == "prebuilt for Linux x86_64 AVX2"
    assert origin("Linux", "x86_64", "DEFAULT") == "prebuilt for Linux x86_64"
    assert origin("Linux", "aarch64", "SVE256") == "prebuilt for Linux aarch64"
    assert origin("Darwin", "arm64", "DEFAULT") == "prebuilt for Darwin arm64"
    assert origin("Darwin", "x86_64", "AVX512") == "prebuilt for Darwin x86_64 AVX2"
    with pytest.warns(UserWarning, match="no C compiler was found"):
        assert origin("Linux", "ppc64le", "VSX") is None


@pytest.mark.parametrize("file", ["warp.c", "gradients.c", "vector.h"])
def test_an_edit_to_any_source_makes_the_libraries_stale(file, origin, tmp_path):
    with (tmp_path / file).open("a") as source:
        source.write("\n")
    with pytest.warns(UserWarning, match="no C compiler was found"):
        assert origin() is None


def test_the_variables_overrule_the_wheel(origin, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="no-such-compiler failed"):
        assert origin() is None
    monkeypatch.delenv("CC")
    monkeypatch.setenv("CAPSWEEP_KERNEL", "off")
    assert origin() is None


def test_a_broken_cc_is_survived_on_linux_and_never_run_on_macos(origin, tmp_path):
    (tmp_path / "cc").write_text(f"#!/bin/sh\necho > '{tmp_path}/ran'\nexit 1\n")
    (tmp_path / "cc").chmod(0o755)
    assert origin("Darwin", "arm64").startswith("prebuilt")
    assert not (tmp_path / "ran").exists()
    assert origin("Linux").startswith("prebuilt")
    assert (tmp_path / "ran").exists()


def test_every_pose_size_is_carried():
    poses = {recipe.pose for recipe in recipes.carried_recipes() if recipe.file == "gradients.c"}
    assert poses == set(range(1, max(poses) + 1))
    with pytest.raises(ValidationError, match="pose_size"):
        UncertainSettings(pose_size=max(poses) + 1)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_clang_accepts_all_that_a_wheel_compiles():
    """Zig's compiler is clang, and one refusal would fail `pip install`."""
    sources = {}
    for recipe in recipes.carried_recipes():
        sources.setdefault(tuple(recipe.flags), []).append(recipes.SOURCES / recipe.file)
    for flags, paths in sources.items():
        subprocess.run(["clang", "-fsyntax-only", "-w", *flags, *paths], check=True)
