"""Every way of installing gives a working program."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from support.scenario import check_main_job
from support.world import IS_ROOT, REPO, USER, require_programs, usually

pytestmark = pytest.mark.xdist_group("built")  # one worker builds the wheel and the .deb

REQUIRED = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["dependencies"]
FLOORS = dict(re.match(r"(?:python-|py)?(\w+)>=([\d.]+)", each.lower()).groups() for each in REQUIRED)  # by module
MODULES = {"hermesd_tmp", *FLOORS}


@pytest.mark.parametrize("origin", usually(["wheel", "git"], "git"))
def test_installed_into_a_clean_venv_it_does_its_job(world, build, make_venv, request, origin):
    venv = (
        request.getfixturevalue("wheel_venv") if origin == "wheel" else make_venv("git", f"git+file://{build}/source")
    )
    world.program = [venv / "bin/hermesd-tmp"]
    check_main_job(world)


def test_lintian_has_nothing_to_say(deb):
    require_programs("lintian")
    command = ["lintian", "--allow-root", "--no-override", "--display-info", "--fail-on", "error,warning,info", deb]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_deb_names_its_maintainer_and_every_licence(deb, tmp_path):
    subprocess.run(["dpkg-deb", "--raw-extract", deb, tmp_path / "deb"], check=True)
    control = (tmp_path / "deb/DEBIAN/control").read_text()
    assert "\nMaintainer: Test Build <test@example.org>\n" in control
    licences = (tmp_path / "deb/usr/share/doc/hermesd-tmp/copyright").read_text()
    assert licences.startswith((REPO / "LICENSE").read_text())
    bundled = {path.name for path in (tmp_path / "deb/usr/lib/hermesd-tmp").iterdir() if "." not in path.name}
    parts = licences.split("also holds ")[1:]
    assert len(parts) == len(bundled - {"hermesd_tmp"}) and all("Copyright" in part for part in parts)
    assert bundled | {name for name, floor in FLOORS.items() if f"python3-{name} (>= {floor})" in control} == MODULES


@pytest.mark.parametrize("config", ["", "[user]\nname = Git User\nemail = git@example.org\n"])
def test_without_debemail_the_maintainer_is_gits_user(build, system_python, tmp_path, config):
    require_programs("dpkg-deb")
    (tmp_path / "config").write_text(config)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("DEB", "GIT_"))}
    env |= {"GIT_CONFIG_GLOBAL": str(tmp_path / "config"), "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run([build / "source/packaging/build-deb", tmp_path], env=env, capture_output=True, text=True)
    if config:
        field = subprocess.check_output(["dpkg-deb", "--field", *tmp_path.glob("*.deb"), "Maintainer"], text=True)
        assert field == "Git User <git@example.org>\n"
    else:
        assert done.returncode == 2 and "set DEBEMAIL" in done.stderr and not list(tmp_path.glob("*.deb"))


@pytest.fixture(scope="module")
def arch(build, system_python):
    """The Arch package, unpacked. It is built from the PKGBUILD and its sources alone, and pip finds no index."""
    require_programs("makepkg", "pacman", "fakeroot", "bsdtar", "make")
    clone = shutil.copytree(build / "source", build / "arch-clone")
    subprocess.run(["make", "sources", f"PYTHON={sys.executable}"], cwd=clone, check=True)
    (recipe := build / "arch").mkdir()
    for path in (clone / "packaging/PKGBUILD", *clone.glob("packaging/*.tar.gz")):
        shutil.copy(path, recipe)
    ids = {"user": USER, "group": USER, "extra_groups": []} if IS_ROOT else {}  # makepkg refuses root
    if IS_ROOT:
        subprocess.run(["chown", "-R", f"{USER}:{USER}", recipe], check=True)
    env = {"HOME": str(recipe), "PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1"}
    subprocess.run(["makepkg", "--nodeps"], cwd=recipe, env=env, check=True, **ids)
    (root := build / "arch-root").mkdir()
    subprocess.run(["bsdtar", "-xf", *recipe.glob("*.pkg.tar*"), "-C", root], check=True)
    return root


def test_the_arch_package_holds_the_right_files(arch, build):
    info = (arch / ".PKGINFO").read_text()
    assert "pkgname = hermesd-tmp" in info and "license = MIT" in info
    assert "startdir" not in (REPO / "packaging/PKGBUILD").read_text()
    expected = """
        bin/hermesd-tmp lib/systemd/catalog/hermesd-tmp.catalog share/man/man1/hermesd-tmp.1.gz
        lib/systemd/system-generators/hermesd-tmp-generator share/licenses/hermesd-tmp/LICENSE
        share/doc/hermesd-tmp/docs/protocol.md""".split()  # noqa: SIM905
    expected += [f"lib/systemd/{'system' if '@' in name else 'user'}/{name}" for name in os.listdir(REPO / "systemd")]
    assert [path for path in expected if not (arch / "usr" / path).is_file()] == []
    assert subprocess.run(["grep", "-rl", build, arch / "usr"], capture_output=True).stdout == b""


def test_the_arch_package_holds_what_the_wheel_does(arch, wheel_venv):
    def files(top):
        return {path.relative_to(top) for path in top.rglob("*.*") if path.suffix != ".pyc"}

    (installed,) = wheel_venv.glob("lib/*/site-packages/hermesd_tmp")
    assert files(arch / "usr/lib/hermesd-tmp/hermesd_tmp") == files(installed)


def test_the_arch_package_bundles_or_depends_on_each_library(world, arch):
    lib, info = arch / "usr/lib/hermesd-tmp", (arch / ".PKGINFO").read_text()
    depended = {name for name, floor in FLOORS.items() if f"\ndepend = python-{name}>={floor}\n" in info}
    assert set(os.listdir(lib)) == MODULES - depended
    for name in FLOORS.keys() - depended:
        assert f"\n_{name}={FLOORS[name]}\n" in (REPO / "packaging/PKGBUILD").read_text()
    world.env["PYTHONPATH"] = f"{lib}:{os.path.dirname(world.program[1])}"  # the second stands in for Arch's own
    world.program = [world.program[0], "-m", "hermesd_tmp"]
    check_main_job(world)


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
