"""What an installed copy holds. The other tests run on the checkout, where no file can be missing."""

from pathlib import Path
from zipfile import ZipFile

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    source = ROOT / "pipeline"
    expected = {
        path.relative_to(source).as_posix()
        for path in (source / "rftbill").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {".sql", ".toml", ".txt", ".html", ".typ"} <= {Path(name).suffix for name in expected}
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
