import pickle
import subprocess
import sys
from dataclasses import dataclass, fields

import numpy as np
import pytest

from circuits.commands import parse_flags
from circuits.support.errors import InputError
from circuits.tasks.flags import TaskFlags, TrainingTaskFlags, flags_of, task_options
from circuits.tasks.modular import Modular
from circuits.tasks.parity import Parity
from circuits.tasks.setting import setting


def test_the_flags_are_the_released_ones():
    trained = {"bits", "endian", "numbers", "sampling", "digits", "modulus", "length"}
    assert {field.name for field in fields(TrainingTaskFlags)} == trained | {"brackets", "depth"}
    assert {field.name for field in fields(TaskFlags)} >= trained | {"target_bit", "column"}
    flags = parse_flags("test", TaskFlags, ["--column", "0", "--digits", "4", "--endian", "big"])
    assert task_options(pickle.loads(pickle.dumps(flags))) == {
        "column": 0,
        "digits": 4,
        "endian": "big",
    }


def test_a_new_task_brings_its_flags_and_their_help(capsys):
    @dataclass(frozen=True)
    class Power(Modular):
        exponent: int = setting(2, "the power")
        digits: int = 1
        name = "power"

    flags = flags_of([Parity, Power])
    assert parse_flags("test", flags, ["--exponent", "3"]) == flags(exponent=3)
    with pytest.raises(SystemExit):
        parse_flags("test", flags, ["--help"])
    shown = " ".join(capsys.readouterr().out.replace("│", " ").split())
    assert "power: the power. Unset: 2." in shown
    assert "pretrained model. power: digits. Unset: 1." in shown


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"bits": "8"}, "--bits must be a whole number, not '8'"),
        ({"target_bit": 2.5}, "--target-bit must be a whole number"),
        ({"bits": True}, "--bits must be a whole number"),
        ({"prompt_format": 1}, "--prompt-format must be"),
        ({"endian": "litle"}, "unknown endian 'litle'. Did you mean 'little'"),
        ({"sampling": ["uniform"]}, "Choose from mixed, stratified, uniform"),
    ],
)
def test_a_wrong_value_from_python_gets_one_line(given, message):
    with pytest.raises(InputError, match=message):
        TaskFlags(**given)


def test_numpy_numbers_become_plain_ones_that_json_can_store():
    assert type(TaskFlags(bits=np.int64(8)).bits) is int


def test_the_flags_import_no_torch():
    code = "import sys, circuits.tasks.flags; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
