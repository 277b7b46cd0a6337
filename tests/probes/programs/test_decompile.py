"""From a model to `program.py`. The model's answers come from TransformerLens's own pass."""

import json
import runpy
import signal
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

import circuits
import probes
import trainers
from circuits import InputError, Prompt
from circuits.models.lens.adapter import Adapter
from circuits.models.loading.by_name import built_subject
from circuits.models.small.built_counter import build_counter
from circuits.tasks.counter_states import StateSpace
from circuits.tasks.rows import counter_rows
from docs.examples.lookup import LETTERS, Lookup
from probes import decompile
from probes.graph.sites import Component
from probes.programs import answers, pipeline, steps
from probes.programs.mechanism import Mechanism
from probes.programs.network import Network
from probes.programs.prompts import Alphabet, Prompts
from probes.study.journal import FolderJournal

pytestmark = pytest.mark.slow

EVERY = [prompt.pieces for prompt in Lookup().every_prompt()]


def predictor(results):
    exec(results["program"], scope := {})
    return scope["predict"]


@torch.no_grad()
def answers_of(model, symbols, prompts):
    tokens = torch.tensor([[*map(symbols.index, prompt)] for prompt in prompts])
    return [symbols[token] for token in model(tokens)[:, -1].argmax(-1)]


def small_model(symbols, seed=0, **shape):
    shape = {"width": 16, "layers": 1, "heads": 2, "context": 8} | shape
    return circuits.new_model("transformer", vocabulary=len(symbols), seed=seed, **shape)


@pytest.mark.parametrize("scramble", [None, 3])
def test_the_built_counter_gives_back_its_program_and_its_heads(scramble):
    bits, heads = 6, build_counter(6, scramble).heads
    results = probes.decompile_model(built_subject(bits, scramble))
    assert (results["states"], results["disagree"], results["exhaustive"]) == (2**bits, 0, True)
    assert {each["name"]: each["parts"] for each in results["variables"]} == {
        "is_0": ["L0MLP"],
        "bit": [heads["lookup"]],
        "no_carry": [heads["carry"]],
        "answer": ["L1MLP"],
    }
    assert {each["changes"]["mean"] for each in results["variables"]} == {1}
    predict, lines = predictor(results), results["program"].splitlines()
    for number in range(2**bits):
        written = [*f"{number:0{bits}b}#"]
        for _ in range(bits):
            written.append(predict(written))
        assert int("".join(written[-bits:]), 2) == (number + 1) % 2**bits
    for each in results["variables"]:
        assert lines[each["lines"][0] - 2].startswith(f"    # {each['parts'][0]}:")


class OneTooFar(Lookup):
    """Gives the letter after the one that is asked for."""

    def pair(self, rng):
        return [self.wrong(EVERY[k]) for k in rng.integers(len(EVERY), size=2)]

    def every_prompt(self):
        return map(self.wrong, EVERY)

    def wrong(self, pieces):
        return Prompt(pieces, pieces[(int(pieces[4]) + 1) % 4], stratum=int(pieces[4]))


def test_a_model_that_learned_a_wrong_rule_gets_that_rule_whatever_the_task_says(tmp_path):
    recipe = {"layers": 1, "width": 32, "steps": 200, "batch_size": 32, "learning_rate": 0.01}
    model = trainers.train_model(OneTooFar(), out=tmp_path, **recipe).model
    as_lookup, as_trained = (probes.decompile_model(model, x) for x in (Lookup(), OneTooFar()))
    assert (as_lookup["states"], as_lookup["disagree"]) == (1024, 0)
    given = [*map(predictor(as_lookup), EVERY)]
    assert given == answers_of(model, Lookup.symbols, EVERY)
    assert given == [prompt.answer for prompt in OneTooFar().every_prompt()]
    assert as_lookup["program"] == as_trained["program"]


@pytest.fixture(scope="module")
def muddle():
    """A model with large random weights, which no short program describes."""
    model = small_model(Lookup.symbols, positions="learned")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight *= 30 if ".W_" in name else 1
    return model, probes.decompile_model(model, Lookup())


def test_an_inexact_program_comes_with_its_exact_count(muddle):
    model, results = muddle
    ours, theirs = map(predictor(results), EVERY), answers_of(model, Lookup.symbols, EVERY)
    differing = {(*x,): (a, b) for x, a, b in zip(EVERY, ours, theirs, strict=True) if a != b}
    assert results["disagree"] == len(differing) > 0
    for example in results["examples"]:
        assert differing[(*example["prompt"],)] == (example["program"], example["model"])
    assert results["by_stratum"]["2"]["disagree"] == sum(x[-1] == "2" for x in differing)
    assert len(results["program"].splitlines()) <= 150 and len(results["program"]) <= 8000
    assert f"on {len(differing)} of all 1,024" in results["program"]
    assert (
        f"The step that resists is {results.typed.resisting.name}"
        in results._repr_html_().replace("the last, ", "")
    )


def test_results_are_saved_and_opened_again(muddle, tmp_path):
    results = muddle[1]
    results.save(tmp_path)
    opened = probes.Results.load(tmp_path)
    assert opened.kind == "decompile" and opened.typed == results.typed and not opened.figures
    assert (tmp_path / "program.py").read_text() == results["program"]
    assert opened.to_dataframe().index[-1] == "answer"
    assert opened.to_dataframe("strata")["disagree"].sum() == results["disagree"]


def test_a_sample_gets_a_bound_and_is_not_called_all():
    results = probes.decompile_model("counter-built", bits=8, max_states=1, samples=100)
    assert (results["exhaustive"], results["states"], results["disagree"]) == (False, 100, 0)
    # Carry lengths 0 to 2 are sampled, and share the 5%. The other 32 states are listed.
    sampled = [(128, 23), (64, 23), (32, 22)]
    bound = sum(size / 256 * (1 - (0.05 / 3) ** (1 / drawn)) for size, drawn in sampled)
    assert results["upper_bound"] == pytest.approx(bound)
    assert "0 of 100 sampled inputs" in repr(results)


def test_a_stopped_command_resumes_and_writes_the_same_files(tmp_path, monkeypatch, capsys):
    def run(out):
        monkeypatch.chdir(tmp_path / out)
        return decompile.main(["--model", "counter-built", "--bits", "4", "--out", "out"])

    def files(out):
        return {path.name: path.read_bytes() for path in (tmp_path / out / "out").iterdir()}

    (tmp_path / "whole").mkdir(), (tmp_path / "stopped").mkdir()
    assert run("whole") == 0
    with monkeypatch.context() as patch:
        patch.setattr(Mechanism, "holders", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert run("stopped") != 0
    step = FolderJournal.step
    monkeypatch.setattr(
        FolderJournal, "step", lambda self, name, kind, _: step(self, name, kind, None)
    )
    assert run("stopped") == 0
    assert "resuming a stopped run, with 4 of its steps finished" in capsys.readouterr().err
    assert files("stopped") == files("whole")
    assert json.loads(files("whole")["results.json"])["disagree"] == 0


def test_what_cannot_be_written_out_is_refused_in_one_line(tmp_path, capsys, monkeypatch):
    trainers.train_model("counter", out=tmp_path / "lstm", arch="lstm", bits=4, steps=1)
    trainers.train_model("induction", out=tmp_path / "induction", width=8, steps=1)
    for model, said in {
        "gpt2": "a pretrained model is too large",
        tmp_path / "lstm": "not a transformer",
        tmp_path / "induction": "written out as a program",
    }.items():
        assert decompile.main(["--model", str(model), "--out", str(tmp_path / "out")]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert said in line and not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="not a transformer"):
        probes.decompile_model(circuits.load_model(tmp_path / "lstm"), "counter")
    with pytest.raises(InputError, match="too large: it has 72 heads"):
        probes.decompile_model(small_model(Lookup.symbols, layers=9, heads=8), Lookup())


def test_a_list_that_lacks_prompts_is_not_taken_for_all():
    class Partial(Lookup):
        def every_prompt(self):
            return (x for x in super().every_prompt() if x.pieces[0] != LETTERS[0])

    with pytest.raises(InputError, match=r"every_prompt\(\) lacks"):
        probes.decompile_model(small_model(Lookup.symbols), Partial())


@torch.no_grad()
@pytest.mark.parametrize("positions", ["rope", "learned", "alibi"])
def test_the_network_gives_the_models_own_heads_and_answers(positions):
    model = small_model("abcde", layers=2, positions=positions)
    for name, weight in model.named_parameters():
        weight *= 20 if ".W_" in name else 1
    tokens, last = np.array([*product(range(5), repeat=3)]), np.arange(125) % 3
    logits, cache = model.run_with_cache(torch.tensor(tokens))
    trace = Network(Adapter(model).transformer()).run(Prompts.cut(Alphabet("abcde"), tokens, last))
    rows, head = np.arange(125), Component.parse("L1H1")
    assert trace.answers.tolist() == logits[rows, last].argmax(-1).tolist()
    torch.testing.assert_close(trace.attention[head], cache["pattern", 1][rows, 1, last])
    own = cache["z", 1][rows, last, 1]
    torch.testing.assert_close(trace.outputs[head][rows, last], own, atol=1e-4, rtol=1e-4)


def counter_program(bits):
    """`bit XOR carry`, written by hand."""
    below = steps.Place(steps.LAST, 1 - bits), steps.Place(steps.START, bits)
    zero, bit = (
        steps.Scan("any", *below, steps.Among((0,))),
        steps.At(steps.Place(steps.LAST, -bits)),
    )
    flipped = answers.Table(bit, ((0, 1),), 0)
    return answers.Branch(answers.Test(zero, (1,)), answers.Copied(bit), flipped), bit, zero


def mechanism_of(subject, program):
    task, rng = subject.pose(), np.random.default_rng(0)
    rows = counter_rows(task, StateSpace(task.bits).sample(256, rng))
    prompts = Prompts.cut(Alphabet("01#"), rows.tokens, rng.choice(rows.queries[0], 256))
    return Mechanism(pipeline.network_of(subject), prompts, prompts.of(program), rng), prompts


def test_a_variable_fails_its_test_at_a_head_that_only_looks_at_it():
    program, bit, _ = counter_program(6)
    mechanism, prompts = mechanism_of(built_subject(6), program)
    for name, follows in {"L0H0": 1, "L0H2": 0}.items():  # the lookup head, and its decoy
        found = mechanism.tested(program, {bit: [Component.parse(name)]}, prompts[:0])
        assert found[bit].changes.mean == follows


@pytest.mark.parametrize("names", [["L1MLP"], ["L0H0", "L1H0"]])
def test_a_variable_fails_its_test_at_parts_that_carry_the_whole_answer(names):
    """They give the donor's own answer, which half of the swaps do not expect."""
    program, bit, zero = counter_program(6)
    mechanism, prompts = mechanism_of(built_subject(6), program)
    holders = {step: [*map(Component.parse, names)] for step in (bit, zero)}
    for found in mechanism.tested(program, holders, prompts[:0]).values():
        assert 0.35 < found.changes.mean < 0.65


def test_the_step_that_resists_is_the_one_that_is_wrong():
    _, bit, zero = counter_program(6)
    narrow = replace(zero, stop=steps.Place(steps.START, 4))
    program = answers.Branch(
        answers.Test(narrow, (1,)), answers.Copied(bit), answers.Table(bit, ((0, 1),), 0)
    )
    right = counter_program(6)[0]
    mechanism, prompts = mechanism_of(built_subject(6), right)
    holders = {bit: [Component.parse("L0H0")], narrow: [Component.parse("L1H0")]}
    disputed = prompts[prompts.of(program) != prompts.of(right)]
    found = mechanism.tested(program, holders, disputed)
    assert (found[bit].mends.mean, found[narrow].mends.mean) == (0, 1)
    passing_on = mechanism.tested(program, {bit: [Component.parse("L1MLP")]}, disputed)
    assert passing_on[bit].mends.mean == 0


def test_the_shipped_counter_reads_its_bit_again_where_there_is_a_carry():
    """As the patches of docs/examples/how_the_counter_counts.py show."""
    from circuits.models.loading.by_name import load_subject

    program, bit, zero = counter_program(20)
    mechanism, _ = mechanism_of(load_subject("counter"), program)
    known = {zero: [Component.parse("L1H0")], zero.only: [], program: []}
    split, holders = mechanism.with_rereads(program, mechanism.holders(program, known))
    assert [*map(str, holders[bit])] == ["L0H0"]
    assert {*map(str, holders[steps.Again(bit)])} <= {"L1H1", "L1H3"}
    assert (split.test.of, split.yes.of, split.no.of) == (zero, bit, steps.Again(bit))


@pytest.mark.parametrize("name", ["counter", "counter-built", *(f"seed-{k}" for k in range(5))])
def test_a_counters_stored_program_counts(name):
    predict = runpy.run_path(str(circuits.ARTIFACTS / "programs" / f"{name}.py"))["predict"]
    for number in (0, 0b1011 << 9, 2**19 - 1, 2**20 - 2, 2**20 - 1, 699_055):
        written = [*f"{number:020b}#"]
        for _ in range(20):
            written.append(predict(written))
        assert int("".join(written[21:]), 2) == (number + 1) % 2**20
