"""When may a command go on from a stopped run? Only if all that decides its results is the same."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from numpy.random import default_rng

import circuits
import probes
from circuits.models.loading.subject import Subject
from circuits.tasks.base import Task
from circuits.tasks.custom import Custom
from probes.results.storage import versions
from probes.study.journal import FolderJournal, digest
from probes.study.keywords import Options
from probes.study.provenance import provenance
from probes.study.series import weights_digest
from probes.study.study import Study
from probes.verification.options import MAX_STATES

_SURVEYED = 4096
"""How often a user's task is drawn from, to notice a change in the data that it reads."""


def open_journal(
    out: Path,
    command: str,
    study: Study,
    options: Options,
    inputs: Sequence[Path],
    run: str = "",
) -> FolderJournal:
    """`inputs` are the files that the flags name. `run` is as for `FolderJournal`."""
    made = provenance(study, options, "")
    pairs = [(family.clean, family.corrupt) for family in study.families.values()]
    own_prompts = hashlib.sha256()
    for prompts in _own_prompts(study.task, dict(made.flags).get("exact", False)):
        own_prompts.update(repr(prompts).encode())
    key = {
        "flags": digest(made.flags),
        "input files": _files(inputs),
        "prompts": digest((study.examples, pairs, made.task_source, own_prompts.digest())),
        "model": digest(
            (_weights(study.subject), made.revision, made.loaded_as, made.lora, made.dtype)
        ),
        "device": digest((made.device, made.engine)),
        "version": _version(),
    }
    return FolderJournal(out, command, key, run)


def program_journal(out: Path, subject: Subject, task: Task, options: Options) -> FolderJournal:
    """A decompilation names each of its steps after the prompts that it was made from."""
    key = {
        "flags": digest(options),
        "symbols": digest(task.encoding.decode(range(task.encoding.size))),
        "model": digest(_weights(subject)),
        "device": digest(next(subject.model.parameters()).device),
        "version": _version(),
    }
    return FolderJournal(out, "decompile", key)


def _version() -> str:
    packages = (Path(package.__file__ or "").parent for package in (circuits, probes))
    return digest((versions(), [_files(each.rglob("*.py")) for each in packages]))


def opening_note(journal: FolderJournal) -> str | None:
    if steps := journal.finished_steps:
        return f"resuming a stopped run, with {steps} of its steps finished"
    if changes := journal.changes():
        return f"starting afresh: a stopped run in this folder differs in its {', '.join(changes)}"
    return None


def _own_prompts(task: Task, exact: bool) -> Iterator[object]:
    """What a user's task gives beyond the study's examples. Its code may read that anywhere."""
    if not isinstance(task, Custom):
        return
    if exact:
        yield from islice(task.listed() or (), MAX_STATES)
    for draw in (task.defined.pair, task.defined.edits):
        rng = default_rng(0)
        with suppress(Exception):  # a fault is reported, at its line, by the step that meets it
            yield from (draw(rng) for _ in range(_SURVEYED))


def _weights(subject: Subject) -> str:
    source = subject.source
    if source and source.checkpoint.revision and not source.lora:
        return source.checkpoint.revision  # a commit on the Hub, which settles every file
    folders = [subject.folder, source and source.checkpoint.folder]
    folders += [source.lora.base.folder] if source and source.lora else []
    configs = (file for folder in folders if folder for file in folder.rglob("*config.json"))
    return weights_digest(subject.model) + _files(configs)


def _files(paths: Iterable[Path]) -> str:
    contents = (path.read_bytes() for path in sorted(paths) if path.is_file())
    return digest([hashlib.sha256(content).digest() for content in contents])
