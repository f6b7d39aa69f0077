"""Every way of installing gives a working program."""

import os
import shutil
import subprocess

import pytest
from support.scenario import check_main_job
from support.world import IS_ROOT, USER, require_programs


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_into_a_clean_venv_it_does_its_job(world, build, make_venv, request, origin):
    venv = (
        request.getfixturevalue("wheel_venv") if origin == "wheel" else make_venv("git", f"git+file://{build}/source")
    )
    world.program = [venv / "bin/hermesd-tmp"]
    check_main_job(world)


@pytest.fixture(scope="module")
def arch(build, system_python):
    """The Arch package, unpacked."""
    require_programs("makepkg", "pacman", "fakeroot", "bsdtar")
    clone = shutil.copytree(build / "source", build / "arch")
    ids = {"user": USER, "group": USER, "extra_groups": []} if IS_ROOT else {}  # makepkg refuses root
    if IS_ROOT:
        subprocess.run(["chown", "-R", f"{USER}:{USER}", clone], check=True)
    env = os.environ | {"HOME": str(clone), "PATH": "/usr/bin:/bin"}
    subprocess.run(["makepkg", "--nodeps"], cwd=clone / "packaging", env=env, check=True, **ids)
    (root := build / "arch-root").mkdir()
    subprocess.run(["bsdtar", "-xf", *(clone / "packaging").glob("*.pkg.tar*"), "-C", root], check=True)
    return root


def test_the_arch_package_holds_the_right_files(arch, build):
    assert "pkgname = hermesd-tmp" in (arch / ".PKGINFO").read_text()
    expected = """
        bin/hermesd-tmp lib/systemd/catalog/hermesd-tmp.catalog share/man/man1/hermesd-tmp.1.gz
        lib/systemd/user/hermesd-tmp.service lib/systemd/user/hermesd-tmp.socket
        lib/systemd/system/hermesd-tmp@.service lib/systemd/system/hermesd-tmp@.socket
        share/doc/hermesd-tmp/docs/protocol.md lib/hermesd-tmp/hermesd_tmp/units/hermesd-tmp.service
        lib/hermesd-tmp/hermesd_tmp/hermes_plugin/__init__.py"""
    assert [path for path in expected.split() if not (arch / "usr" / path).is_file()] == []
    subprocess.run(
        ["/usr/bin/python3", "-BSc", "import hermesd_tmp.daemon.main"], cwd=arch / "usr/lib/hermesd-tmp", check=True
    )
    assert subprocess.run(["grep", "-rl", build, arch / "usr"], capture_output=True).stdout == b""


def test_the_man_page_and_the_completions_work(world, arch):
    require_programs("man", "bash", "zsh", "fish")
    share = arch / "usr/share"
    page = world.run("man", "--warnings", "-l", share / "man/man1/hermesd-tmp.1.gz")
    assert page.stderr == "" and "--empty-trash" in page.stdout
    bash = f". {share}/bash-completion/completions/hermesd-tmp; COMP_WORDS=(hermesd-tmp $@); COMP_CWORD=$#"
    for typed, offered in (("pru", "prune"), ("prune --dr", "--dry-run"), ("ls --sort a", "age")):
        script = f"{bash}; _hermesd_tmp; echo ${{COMPREPLY[*]}}"
        assert world.run("bash", "-c", script, "-", *typed.split()).stdout.split() == [offered]
        script = f"source {share}/fish/vendor_completions.d/hermesd-tmp.fish; complete -C 'hermesd-tmp {typed}'"
        assert world.run("fish", "-c", script).stdout.split()[0] == offered
    world.run("zsh", "-n", share / "zsh/site-functions/_hermesd-tmp")
