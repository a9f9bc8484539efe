"""The built wheel, and the imports and output encoding of the entry point."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_wheel_contains_all_sources_and_runs_with_conflicting_package_names(tmp_path):
    source = tmp_path / "source"
    installed = tmp_path / "installed"
    ignore_patterns = shutil.ignore_patterns("__pycache__", ".*")
    expected = set()
    for directory in ("gan_zoo", "cli", "datamodules", "examples"):
        shutil.copytree(ROOT / directory, source / directory, symlinks=True, ignore=ignore_patterns)
        package_path = Path("gan_zoo", directory.removeprefix("gan_zoo"))
        expected |= {
            (package_path / path.relative_to(source / directory)).as_posix()
            for path in (source / directory).rglob("*")
            if path.is_file()
        }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(installed)

    # A user's top-level packages must not shadow the subpackages of the same name.
    for package_name in ("cli", "datamodules", "examples"):
        Path(package_name).mkdir()
        Path(package_name, "__init__.py").write_text("raise SystemExit('shadowed')")
    script = (
        "import sys; from gan_zoo.cli.main import main\n"
        "main(['fit', '--config=delta_demo.yaml', '--trainer.max_steps=1'])\n"
        "modules = [module for name, module in sys.modules.items() if name.startswith('gan_zoo')]\n"
        f"assert all(module.__file__.startswith({str(installed)!r}) for module in modules)\n"
    )
    environment = os.environ | {"PYTHONPATH": str(installed)}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert b"val/accuracy" in result.stdout
    assert b"Pictures: runs" in result.stdout
    assert b"warn" not in result.stderr.lower()

    Path("host.py").write_text(
        "import gan_zoo\ngan_zoo.Penalty(weight='much')\ngan_zoo.DeltaGan\ngan_zoo.Penalty(1.0)\n"
    )
    mypy_config = (
        "[mypy]\nfollow_imports = skip\n[mypy-gan_zoo,gan_zoo.losses.*]\nfollow_imports = silent"
    )
    Path("mypy.ini").write_text(mypy_config)
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "host.py"], env=environment, capture_output=True
    )
    assert re.findall(rb"host.py:(\d): error", result.stdout) == [b"2", b"3"], (
        result.stdout.decode()
    )


def test_help_and_configs_commands_do_not_import_torch():
    script = "import sys; from gan_zoo.cli.main import main; main(['--help']); main(['configs'])\n"
    script += "sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_redirected_output_is_utf_8_under_legacy_encoding():
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for arguments in (["configs"], ["configs", "delta_toy"]):
        command = [sys.executable, "-m", "gan_zoo", *arguments]
        result = subprocess.run(command, env=environment, capture_output=True, check=True)
        assert "Δ-GAN" in result.stdout.decode()
