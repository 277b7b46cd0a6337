"""Names for a finished program's variables. Only here are the task's own variables looked at."""

import numpy as np
from numpy.random import default_rng

from circuits.tasks.base import BOOLEAN, Task
from probes.programs.answers import Program, variables
from probes.programs.prompts import NONE, Alphabet, Prompts, cells
from probes.programs.steps import Again, Step

_EXAMPLES = 256


def lent_names(program: Program, task: Task, alphabet: Alphabet) -> dict[Step, str]:
    """A step gets the name of a variable if, on a sample, each of the two settles the other."""
    examples = task.table_examples(_EXAMPLES, default_rng(0)) if task.variables else []
    if not (known := [(x, target) for x in examples for target in x.targets if target.variables]):
        return {}
    tokens = np.full((max(len(x.tokens) for x in examples), len(known)), NONE)
    for column, (example, target) in zip(tokens.T, known, strict=True):
        column[: target.query + 1] = example.tokens[: target.query + 1]
    prompts, names = Prompts(alphabet, tokens), dict[Step, str]()
    steps = [x for x in variables(program) if x.role != "mark" and not isinstance(x, Again)]
    for name, values in task.variable_values.items():
        theirs = np.array([int(target.variables[name]) for _, target in known])
        for step in steps:
            ours = prompts.of(step)
            counts = {cells(x, len(prompts)).max() for x in ([ours], [theirs], [ours, theirs])}
            if len(counts) == 1 and np.ptp(theirs):
                opposite = step.gives == "flag" and values == BOOLEAN and (ours != theirs).all()
                names.setdefault(step, f"no_{name}" if opposite else name)
    return names
