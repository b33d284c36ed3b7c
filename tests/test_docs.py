"""The manual stays true: its examples run, its links lead somewhere, and it names every option and module."""

import re
import shlex
import shutil
from dataclasses import fields
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from stitcher.cli import main
from stitcher.model.options import PROJECTIONS, Options

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(name):
    return PAGES[name].read_text(encoding="utf-8")


def blocks(language):
    return [block for name in PAGES for block in re.findall(rf"```{language}\n(.*?)```", text_of(name), re.DOTALL)]


COMMANDS = [line for block in blocks("sh") for line in block.splitlines() if line.startswith("stitch ")]


@pytest.fixture
def clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "sample_images", tmp_path / "sample_images")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("example", blocks("python"), ids=lambda example: example.splitlines()[-1][:40])
def test_python_examples_run(example, clone):
    exec(example, {})


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_run_on_the_samples_and_the_others_parse(command, clone):
    arguments = shlex.split(command, comments=True)[1:]
    if "sample_images" in command:
        result = CliRunner().invoke(main, arguments)
        assert result.exit_code == 0, result.output
    else:
        assert main.make_context("stitch", arguments).params["photos"]


def test_every_option_is_documented():
    flags = {flag for each in main.params if isinstance(each, click.Option) for flag in each.opts + each.secondary_opts}
    assert set(re.findall(r"`(--?[a-z][\w-]*)", text_of("options.md"))) == flags | {"-h", "--help"}
    assert [name for name in PROJECTIONS if f"`{name}`" not in text_of("options.md")] == []
    assert [field.name for field in fields(Options) if f"`{field.name}" not in text_of("python.md")] == []


def test_the_module_map_is_whole():
    modules = {path.stem for path in ROOT.glob("stitcher/[a-z]*") if path.suffix == ".py" or path.is_dir()}
    table = text_of("how-it-works.md").split("## Module map")[1].split("Pixels are")[0]
    assert set(re.findall(r"`(\w+)/?`", table)) == modules


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(name)):
        target = PAGES[name].parent / path if path else PAGES[name]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_shell_completion_can_be_sourced():
    result = CliRunner().invoke(main, prog_name="stitch", env={"_STITCH_COMPLETE": "zsh_source"})
    assert "#compdef stitch" in result.output
