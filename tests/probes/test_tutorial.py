"""docs/tutorial.md, block by block, and the console command that it uses."""

import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

import probes
from circuits import commands, console

DOCS = Path(__file__).parents[2] / "docs"
CHEAPER = {
    "scans/agreement": "--examples 12 --probes patching --no-control",
    "scans/circuit": "--examples 32 --method eap-ig --ablation corrupt",
    "scans/tested": "--examples 12",
}


def follow_tutorial(extra_flags):
    blocks = re.findall(r"```(\w+)\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL)
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        elif language == "toml":
            Path("verbs.toml").write_text(code)
        else:
            program, *arguments = shlex.split(code.replace("\\\n", ""))
            assert program == console.PROGRAM
            assert console.main([*arguments, *extra_flags.get(arguments[-1], "").split()]) == 0


@pytest.mark.pretrained
def test_the_tutorial_ends_with_a_tested_circuit_and_its_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow_tutorial(CHEAPER)
    scan, found, tested = map(probes.Results.load, CHEAPER)
    assert "L5H5" in scan["probes"]["patching"]["named"] and "L5H5" in found["circuit"]
    assert set(tested["edges"]["named"]) == set(found["edges"]["named"])
    assert tested["faithfulness"]["low"] > 0.3
    assert Path("circuit.pdf").read_bytes().startswith(b"%PDF")
    assert Path("patching.png").read_bytes().startswith(b"\x89PNG")


def test_the_console_lists_its_commands_and_refuses_another(capsys):
    assert console.main([]) == 0
    listed = re.findall(r"^  (\w+)  ", capsys.readouterr().out, re.MULTILINE)
    assert listed == [
        "scan",
        "circuit",
        "compare",
        "verify",
        "decompile",
        "train",
        "sweep",
        "claims",
    ]
    assert console.main(["sacn", "--model", "counter"]) == 2
    assert "unknown command 'sacn'. Did you mean 'scan'?" in capsys.readouterr().err


@pytest.mark.parametrize("name", console.COMMANDS)
def test_help_gives_an_example_that_parses(name, capsys, monkeypatch):
    assert console.main([name, "--help"]) == 0
    (line,) = re.findall(r"^Example: (.*)", capsys.readouterr().out, re.MULTILINE)
    parsed, parse = [], commands.parse_flags

    def only_parse(*arguments):
        parsed.append(parse(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "parse_flags", only_parse)
    program, command, *example = shlex.split(line)
    import_module(console.COMMANDS[command].module).main(example)
    assert (program, command, len(parsed)) == (console.PROGRAM, name, 1)


@pytest.mark.parametrize("name", ["scan", "circuit", "compare", "train"])
def test_help_lists_the_tasks_settings_only_with_a_task(name, capsys):
    assert console.main([name, "--help"]) == 0
    shown = capsys.readouterr().out
    assert "--endian" not in shown and "Seeds" in shown
    assert console.main([name, "--task", "counter", "--help"]) == 0
    assert "--endian" in capsys.readouterr().out
