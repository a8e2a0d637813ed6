"""rftbill-fleet as users install it, on the oldest Python. For `make test-client`; it needs a registry."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.spool import spooled

ROOT = Path(__file__).parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")
OWN_TESTS = [f"tests/fleet/test_{name}.py" for name in ("calls", "hooks", "numbering", "spool")]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **{"cwd": ROOT} | options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def environment(folder, python=None):
    run(python or os.environ["PYTHON310"], "-m", "venv", "--without-pip", folder)
    return folder / "bin" / "python"


def pip(python, *arguments):
    run(sys.executable, "-m", "pip", "--python", python, *arguments)


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    """The client's is built from its source distribution."""
    folder = tmp_path_factory.mktemp("wheels")
    run(*UV, "build", "client", "--out-dir", folder)
    run(*UV, "build", "--wheel", "--out-dir", folder)
    return {path.name.split("-")[0]: path for path in folder.glob("*.whl")}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_in_under_40_megabytes(wheels, tmp_path, source):
    python = environment(tmp_path)
    url = f"git+{ROOT.as_uri()}@{run('git', 'rev-parse', 'HEAD').strip()}#subdirectory=client"
    pip(python, "install", wheels["rftbill_fleet"] if source == "wheel" else url)
    assert run(python, "-V").startswith("Python 3.10.")
    assert "send-spool" in run(python, "-m", "rftbill.fleet", "--help")
    megabytes = sum(path.stat().st_size for path in (tmp_path / "lib").rglob("*")) / 1e6
    print(f"From {source}: {megabytes:.1f} MB")
    assert megabytes < 40


@pytest.mark.parametrize("resolution", ["lowest-direct", "highest"])
def test_it_passes_its_tests_and_talks_to_kafka(deployment, tmp_path, resolution):
    python = environment(tmp_path / "venv")
    install = (*UV, "pip", "install", "--python", python)
    run(*install, "--resolution", resolution, "-r", "client/pyproject.toml", "./client")
    run(*install, "pytest", "pytest-asyncio", "openai")
    run(python, "-m", "pytest", "--confcutdir=tests/fleet", "-p", "no:cacheprovider", *OWN_TESTS)

    spool = tmp_path / "spool"
    env = deployment.env | {"RFTBILL_SPOOL": str(spool)}
    deployment.start_worker()
    run(python, "examples/async_rl.py", "a", "--dir", tmp_path, "--budget=0.01", "--steps=300", env=env)
    unsent = "from rftbill.fleet import Fleet; import os; Fleet().job('a').cancelled(); os._exit(0)"
    run(python, "-c", unsent, env=env | {"RFTBILL_TOPIC_PREFIX": "absent"})
    [segment] = (spool / "absent").iterdir()
    segment.rename(spool / deployment.settings.topic_prefix / segment.name)
    run(python, "-m", "rftbill.fleet", "send-spool", env=env)
    assert not spooled(spool)
    deployment.wait()
    assert deployment.query("SELECT status FROM jobs") == [{"status": "cancelled"}]
    assert deployment.query("SELECT reason FROM charges ORDER BY number")[-1] == {"reason": "cancelled"}
    assert deployment.query("SELECT * FROM events WHERE type = 'job_paused'")


# The whole pipeline cannot stand beside vLLM 0.35, which needs a newer click than Faust allows.
@pytest.mark.parametrize(
    ("name", "vllm"), [("rftbill_fleet", "0.24"), ("rftbill_fleet", "0.35"), ("rftbill", "0.24")]
)
def test_it_resolves_beside_vllm(wheels, name, vllm):
    platform = "--python-version=3.12", "--python-platform=x86_64-manylinux_2_39"
    pins = run(*UV, "pip", "compile", "-", *platform, input=f"{wheels[name]}\nvllm=={vllm}.*")
    assert f"vllm=={vllm}." in pins


@pytest.mark.parametrize("removed", ["rftbill", "rftbill_fleet"])
def test_either_distribution_survives_the_others_removal(wheels, tmp_path, removed):
    python = environment(tmp_path, sys.executable)
    pip(python, "install", wheels["rftbill_fleet"])
    pip(python, "install", "--no-deps", wheels["rftbill"])
    run(python, "-c", "import rftbill.fleet, rftbill.periods")
    pip(python, "uninstall", "--yes", removed)
    used = run(python, "-c", "import rftbill.fleet; print(rftbill.fleet.__file__)")
    assert ("/rftbill_fleet/" in used) == (removed == "rftbill")
