import tomllib

from tests.support import ROOT


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    sources = (path for top in ("fastdqn", "kernels") for path in (ROOT / top).rglob("*.py"))
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in sources}
    assert set(listed) == {"fastdqn." * name.startswith("kernels") + name for name in found}
