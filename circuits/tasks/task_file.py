"""`--task FILE.py:Class`: running the user's file, and saying where in it something went wrong.

Only a name that the user has just typed, or put in a grid, comes here. A stored one never does.
"""

import hashlib
import inspect
import linecache
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator, KeysView, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from circuits.support.errors import InputError, Notice, first_line, unknown_name
from circuits.support.typed_values import checked
from circuits.tasks.source_hash import source_hash
from circuits.tasks.template_names import is_template
from circuits.tasks.text_task import TextTask

_LOADED: set[str] = set()
"""The files that were run, and those beside them that define a part of the task's class. An error
of theirs becomes one message, since no caller can catch it."""
_NAMED: dict[int, tuple[Path, str]] = {}
"""By `id`, the file and the name of each instance that was loaded. Its module keeps it alive."""


@dataclass(frozen=True)
class TaskSource:
    """What a run folder and a study's results record in place of the task's code."""

    name: str
    """Such as `brackets.py:Brackets`."""
    sha256: str
    """Of that file, and of the modules beside it that it imports."""
    changed: bool = False
    """Whether the model was trained on a source with another hash."""


def is_task_file(name: str) -> bool:
    """Whether this value of `--task` is meant as a Python file, as no built-in task's name is."""
    return not is_template(name) and (":" in name or name.endswith(".py"))


def file_and_class(name: str) -> tuple[Path, str]:
    """Checks the form, and that the file exists, without running it."""
    file, _, wanted = name.rpartition(":")
    if not file.endswith(".py") or not wanted.isidentifier():
        raise InputError(f"give a task of your own as FILE.py:Class, not {name!r}")
    if not (path := Path(file).expanduser()).is_file():
        raise InputError(f"--task: {file} is not a file")
    return path, wanted


def load_task(name: str) -> TextTask:
    """The name after the colon is that of a `TextTask` subclass, or of an instance of one."""
    path, wanted = file_and_class(name)
    with faults_at_their_line():
        defined = vars(_run(path.resolve(), path.read_bytes()))
    tasks = {key: value for key, value in defined.items() if _is_a_task(value)}
    if wanted not in defined:
        hint = f"It defines {', '.join(tasks) or 'no subclass of circuits.TextTask'}."
        raise unknown_name(f"task in {path},", wanted, tasks, hint)
    if wanted not in tasks:
        raise InputError(f"{wanted} in {path} must be a subclass of circuits.TextTask")
    task = tasks[wanted]
    for base in (task if isinstance(task, type) else type(task)).__mro__:
        if (file := _file_of(base)) and file.parent == path.resolve().parent:
            _LOADED.add(str(file))
    if isinstance(task, TextTask):
        _NAMED[id(task)] = path.resolve(), wanted
        return task
    with faults_at_their_line(task):
        return task()


def own_task(given: str | TextTask | None) -> TextTask | None:
    """The user's task, if that is what was given, as an object or as a file."""
    if isinstance(given, str):
        return load_task(given) if is_task_file(given) else None
    return given


def symbols_of(task: TextTask) -> tuple[str, ...]:
    """The task's vocabulary, which may be empty."""
    with faults_at_their_line(type(task)):
        if isinstance(task.symbols, Set) and not isinstance(task.symbols, KeysView):
            raise InputError("the task's symbols must be a list or tuple: a set's order varies")
        symbols = tuple(checked("each of the task's symbols", each, str) for each in task.symbols)
        for symbol, count in Counter(symbols).most_common(1):
            if count > 1:
                raise InputError(f"the {task.name} task lists the symbol {symbol!r} twice")
    return symbols


def source_of(task: TextTask) -> TaskSource | None:
    """None for a class that is in no file, as one typed into a notebook."""
    path, name = _NAMED.get(id(task)) or (_file_of(type(task)), _name_in_its_module(task))
    if path is None or not path.is_file():
        return None
    return TaskSource(f"{path.name}:{name}", source_hash(path))


def _file_of(kind: type) -> Path | None:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return Path(file) if file else None


def _name_in_its_module(task: TextTask) -> str:
    """What `--task` would call it. A running script's own variables do not count."""
    module = sys.modules.get(type(task).__module__)
    defined = vars(module) if module and module.__name__ != "__main__" else {}
    return next((name for name, value in defined.items() if value is task), type(task).__name__)


def compared(source: TaskSource | None, then: TaskSource | None, run: str) -> TaskSource | None:
    """`source`, marked if it is not the one that the run began with. The user is then told."""
    if source is None or then is None:
        return source
    if len({(each.sha256, each.name.rpartition(":")[2]) for each in (source, then)}) == 1:
        return source  # even if the file has another name now
    said = f"{source.name} has changed since {run} was trained"
    if source.name != then.name:
        said = f"{run} was trained on {then.name}, and {source.name} differs from that"
    warnings.warn(said, Notice, stacklevel=1)
    return replace(source, changed=True)


@contextmanager
def faults_at_their_line(code: Any = None) -> Iterator[None]:
    """Turn an error from a loaded file into an `InputError` that shows the line.

    `code` is the class or method to blame for one that is raised after it has returned. An error
    from a task that the caller defined or imported is left alone, with its traceback.
    """
    try:
        yield
    except (Exception, SystemExit) as error:
        if (place := _place_of(error, code)) is None:
            raise
        file, line = place
        kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        said = error.msg if isinstance(error, SyntaxError) else first_line(error)
        linecache.checkcache(file)
        shown = linecache.getline(file, line).strip()[:120]
        raise InputError(f"{file}, line {line}, `{shown}`: {kind}{said}") from error


def _place_of(error: BaseException, code: Any) -> tuple[str, int] | None:
    if isinstance(error, SyntaxError) and error.filename in _LOADED:
        return error.filename, error.lineno or 1
    frames = traceback.extract_tb(error.__traceback__)
    if folders := {Path(frame.filename).parent for frame in frames if frame.filename in _LOADED}:
        # The innermost line in the file, or in a module beside it.
        last = [frame for frame in frames if Path(frame.filename).parent in folders][-1]
        return last.filename, last.lineno or 1
    if (file := getattr(inspect.getmodule(code), "__file__", None)) in _LOADED:
        return file, inspect.getsourcelines(code)[1]
    return None


def _is_a_task(value: Any) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return issubclass(kind, TextTask) and kind is not TextTask


@cache
def _run(path: Path, source: bytes) -> ModuleType:
    """Not through `import`, whose cached bytecode misses an edit made within the same second."""
    module = ModuleType(f"task_{hashlib.sha256(bytes(path) + source).hexdigest()[:12]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses and `inspect` look for it
    _LOADED.add(str(path))
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import the modules beside it
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:  # a wrong encoding gives an error with no file
        line, said = getattr(error, "lineno", None), getattr(error, "msg", str(error))
        raise SyntaxError(said, (str(path), line, 1, "")) from error
    exec(code, vars(module))
    return module
