"""A study's variables: a template's slots, a task's own, or the text at a pair file's places."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from scipy.cluster.hierarchy import DisjointSet

from circuits.tasks.examples import Example
from circuits.templates.file import TEMPLATE
from circuits.templates.patterns import Hole
from circuits.templates.source import TemplateTask
from probes.explain.variables import Recipe, Table, Variables, numbered, recurs, settles
from probes.graph.places import LAST, divided
from probes.study.placing import marked, own_span
from probes.study.study import Study

WORDING, ORDER = "rest of the prompt", "order of the places"
"""Of a pair file: all the text outside the spans, and the order in which the spans stand."""
_POOL = 512
"""So many of a task's pairs are drawn, to find prompts with given values among them."""

Text = tuple[int, ...]
Piece = int | str
"""A token, or the name of a span that is to be filled."""


def variables_of(study: Study) -> Variables:
    """For the prompts of `study.paired`. Those that it writes have spans, as `marked` gives."""
    if isinstance(study.task, TemplateTask):
        return _of_template(study, study.task)
    return _of_task(study) if study.task.variables else _of_places(study.paired)


def _of_template(study: Study, task: TemplateTask) -> Variables:
    file, (templates, pools), examples = task.file, task.stock, study.first_family.clean
    patterns = *templates, file.answer, file.wrong_answer
    written = file.slots.reached([hole for each in patterns for hole in each.holes])
    tables = [Table({TEMPLATE: [each.written for each in templates]}, len(templates))]
    for slot, pool in pools.items():
        values = [file.slots.values[slot][index] for index in pool]
        # A field that is never written out is there to name something, so it names its equals.
        holes = {Hole(slot, field): None for value in values for field in value}
        columns = {
            hole.variable: [x[hole.field].written if hole.field in x else "" for x in values]
            for hole in sorted(holes, key=written.__contains__)
        }
        tables.append(Table(columns, len(pool), [file.slots.word(slot, i) for i in pool]))

    def row_of(example: Example, table: Table) -> int:
        """A slot that the prompt does not use may have any value."""
        used = [(x, example.values[k]) for k, x in table.columns.items() if k in example.values]
        return next(i for i in range(table.rows) if all(x[i] == own for x, own in used))

    start = Counter(each.tokens[len(each.prompt) :] for each in examples).most_common(1)[0][0]

    def write(recipe: Recipe) -> Example:
        filling = {slot: pools[slot][row] for slot, row in zip(pools, recipe[1:], strict=True)}
        tokens, spans = task.prompt_of(templates[recipe[0]], filling)
        return _like(examples[0], tokens + start, {own_span(k): x for k, x in spans.items()})

    own = [tuple(row_of(example, table) for table in tables) for example in examples]
    return Variables(tables, own, write)


def _of_task(study: Study) -> Variables:
    """A task makes no prompts to order, so they are picked from many that it draws."""
    task, own = study.task, study.paired.places_of_pairs.marked
    pairs = [x for each in task.pairs(_POOL, study.rng("explain/pool")).values() for x in each]
    clean, corrupt = [pair.clean for pair in pairs], [pair.corrupt for pair in pairs]
    pool = [*own, *marked(clean, corrupt), *marked(corrupt, clean), *_from_tables(study, own)]
    stated = [each.targets[0].variables for each in pool]
    columns = {
        name: [values[int(x[name])] if name in x else "" for x in stated]
        for name, values in task.variable_values.items()
    }
    columns |= {name: [each.values[name] for each in pool] for name in own[0].values}
    shared = {name: values for name, values in columns.items() if recurs(numbered(values))}
    recipes = [(row,) for row in range(len(own))]
    return Variables([Table(shared, len(pool))], recipes, lambda recipe: pool[recipe[0]])


def _from_tables(study: Study, own: Sequence[Example]) -> list[Example]:
    """Pairs may never show some combination of values. A truth table's prompts show them all."""
    if not own[0].targets[0].sources:  # only a pair would then say where the places are
        return []
    queries = {each.targets[0].query for each in own}
    drawn = study.task.table_examples(_POOL, study.rng("explain/tables"))
    cut = [x.scored_on(t) for x in drawn for t in x.targets if t.variables and t.query in queries]
    return marked(cut, cut)


def _of_places(study: Study) -> Variables:
    """A new prompt has the wording of one row, and at its spans the texts of others."""
    places, text = study.places_of_pairs, study.task.encoding.text
    examples, corrupt = places.marked, places.corrupt
    names = list(dict.fromkeys(name for each in examples for name, _ in each.spans))
    texts = {name: [_text_at(each, name) for each in examples] for name in names}
    movable = [name for name in names if _is_movable(name, examples, corrupt)]
    wordings = [_wording(example, movable) for example in examples]
    groups = _tied(movable, texts, [repr(each) for each in wordings])
    fillings = [{name: texts[name] for name in group} for group in groups]

    of_wording = {
        ORDER: [", ".join(sorted(dict(x.spans), key=dict(x.spans).__getitem__)) for x in examples],
        WORDING: [*map(repr, wordings)],
    }
    for name in names:
        starts = (dict(each.spans).get(name, ())[:1] for each in examples)
        of_wording[f"position of {name}"] = [" ".join(map(str, at)) for at in starts]
    grouped = {name for group in groups for name in group}
    for name in (*names, *(f"after {name}" for name in names), LAST):
        if name not in grouped:
            of_wording[name] = [text(_text_at(each, name)) for each in map(divided, examples)]
    columns = [{k: x for k, x in of_wording.items() if k == WORDING or recurs(numbered(x))}]
    columns += [{name: [*map(text, own)] for name, own in each.items()} for each in fillings]

    holder = None
    if (conditions := study.task.conditions(study.count)) and recurs(numbered(conditions)):
        codes = numbered(conditions)
        settling = ([*map(numbered, each.values())] for each in fillings)
        settled = [any(recurs(x) and settles(x, codes) for x in each) for each in settling]
        holder = 1 + settled.index(True) if any(settled) else 0
        name = (study.audit or {})["group_by"]
        name += " column" * any(name in each for each in columns)
        columns[holder] = {name: list(conditions)} | columns[holder]
    for index, each in enumerate(fillings, 1):
        # The corrupt prompts' texts fit as well, unless something else would have to follow them.
        if len(each) == 1 and index != holder:
            (name,) = each
            twins = zip(examples, corrupt, strict=True)
            each[name] = [*each[name], *(_text_at(own, name, twin) for own, twin in twins)]
            columns[index] = {name: [*map(text, each[name])]}

    def write(recipe: Recipe) -> Example:
        filled = {
            name: own[row]
            for each, row in zip(fillings, recipe[1:], strict=True)
            for name, own in each.items()
        }
        return _spliced(examples[recipe[0]], filled)

    tables = [Table(columns[0], len(examples))]
    for stated, filling in zip(columns[1:], fillings, strict=True):
        words = next(iter(filling.values()))
        tables.append(Table(stated, len(words), words if _never_twice(fillings) else None))
    return Variables(tables, [(row,) * len(tables) for row in range(len(examples))], write)


def _text_at(example: Example, span: str, of: Example | None = None) -> Text:
    """The tokens at the example's span, in itself or in another prompt that lines up with it."""
    return tuple((of or example).tokens[at] for at in dict(example.spans).get(span, ()))


def _is_movable(name: str, examples: Sequence[Example], corrupt: Sequence[Example]) -> bool:
    """Whether a span's text can go into another prompt: it is always there, in one piece, and the
    text outside the spans does not usually repeat it."""
    repeated = 0
    for example, twin in zip(examples, corrupt, strict=True):
        spans = dict(example.spans)
        own, others = spans.pop(name, ()), {at for each in spans.values() for at in each}
        if not own or own[-1] - own[0] >= len(own) or not others.isdisjoint(own):
            return False
        outside = {x for at, x in enumerate(example.tokens) if at not in others and at not in own}
        repeated += any(outside.issuperset(_text_at(example, name, x)) for x in (example, twin))
    return repeated < 0.9 * len(examples)


def _wording(example: Example, spans: Sequence[str]) -> list[Piece]:
    """The prompt with each of these spans' names in place of its tokens."""
    name_at = {at: name for name, positions in example.spans if name in spans for at in positions}
    pieces = (name_at.get(at, token) for at, token in enumerate(example.tokens))
    return [x for at, x in enumerate(pieces) if at not in name_at or name_at.get(at - 1) != x]


def _tied(
    spans: Sequence[str], texts: dict[str, list[Text]], wordings: Sequence[str]
) -> list[list[str]]:
    """Spans whose texts go together, as two copies of a name do. One that goes with the wording
    is in no group."""
    codes = {name: numbered(texts[name]) for name in spans}
    of_wording = numbered(wordings)
    varied = [name for name in spans if codes[name].any()]
    groups = DisjointSet(spans)
    for one, other in combinations(varied, 2):
        both = (codes[one], codes[other]), (codes[other], codes[one])
        if texts[one] == texts[other] or any(recurs(x) and settles(x, y) for x, y in both):
            groups.merge(one, other)
    bound = {name for name in varied if recurs(of_wording) and settles(of_wording, codes[name])}
    ordered = ([name for name in spans if name in group] for group in groups.subsets())
    return [group for group in ordered if bound.isdisjoint(group)]


def _never_twice(fillings: Sequence[dict[str, list[Text]]]) -> bool:
    """Whether, in every row, the groups of spans have different texts."""
    rows = zip(*(next(iter(each.values())) for each in fillings), strict=False)
    return all(len(set(row)) == len(row) for row in rows)


def _spliced(example: Example, filled: dict[str, Text]) -> Example:
    name_at = {at: name for name, positions in example.spans if name in filled for at in positions}
    tokens, moved = list[int](), dict[int, range]()
    for at, token in enumerate(example.tokens):
        new = filled[name_at[at]] if at in name_at else (token,)
        new = () if at in name_at and name_at.get(at - 1) == name_at[at] else new
        moved[at] = range(len(tokens), len(tokens) + len(new))
        tokens += new
    spans = {name: tuple(x for at in old for x in moved[at]) for name, old in example.spans}
    return _like(example, tuple(tokens), spans)


def _like(example: Example, tokens: Text, spans: dict[str, tuple[int, ...]]) -> Example:
    """A prompt that lends activations. It is never scored, so its answers do not matter."""
    target = replace(example.targets[0], query=len(tokens) - 1)
    return replace(example, tokens=tokens, targets=(target,), spans=tuple(spans.items()))
