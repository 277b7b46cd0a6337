"""Graphs in MIB's format are judged as they are written."""

import json

import numpy as np
import pytest
import torch
import transformers

import probes
from circuits import InputError
from circuits.models.layers.sizes import Sizes
from probes import Circuit
from probes.graph.edge_graph import EdgeGraph
from probes.graph.mib import mib_record
from probes.report import output_files
from probes.search.edges.ranking import Ranking
from tests.tiny_models import byte_tokenizer

GROUPED, PER_HEAD = (Sizes(2, 4, groups, 32, 8, 64, False) for groups in (2, 4))
CUT = ("input->a0.h1<k>", "input->a0.h1<v>")


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Its folder, and pairs whose answers are the tokens that the two prompts differ most on."""
    folder = tmp_path_factory.mktemp("llama")
    byte_tokenizer(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = transformers.LlamaConfig(vocab_size=len(tokenizer), **sizes, **heads)
        model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    answers, rows = [f" {x}" for x in "abcdefghijklmnopqrstuvwxyz"], []
    for first, second in zip("abcdefgh", "ijklmnop", strict=True):
        texts = [f"x {first} y", f"x {second} y"]
        logits = model(torch.tensor(tokenizer(texts).input_ids)).logits[:, -1].detach()
        gaps = (logits[0] - logits[1])[[tokenizer.encode(each)[0] for each in answers]]
        sides = answers[gaps.argmax()], answers[gaps.argmin()]
        rows.append(
            dict(zip(("clean", "corrupt", "answer", "wrong_answer"), (*texts, *sides), strict=True))
        )
    return folder, model, tokenizer, rows


def without_one_heads_keys_and_values():
    graph = EdgeGraph(PER_HEAD)
    record = mib_record(PER_HEAD, graph.edges(graph.every_edge), None, False)
    for name in CUT:
        record["edges"][name] = {"score": 0, "in_graph": False}
    return record


@torch.no_grad()
def faithfulness_by_hand(model, tokenizer, rows):
    """Head 1 of layer 0 has the clean prompt's queries, and the corrupt one's keys and values."""
    layer = model.model.layers[0]
    attention = layer.self_attn

    def run(text, hooks=(), row=None):
        handles = [module.register_forward_hook(hook) for module, hook in hooks]
        logits = model(torch.tensor([tokenizer.encode(text)])).logits[0, -1]
        for handle in handles:
            handle.remove()
        right, wrong = (tokenizer.encode(row[key])[0] for key in ("answer", "wrong_answer"))
        return float(logits[right] - logits[wrong])

    def scores(row):
        corrupt = layer.input_layernorm(
            model.model.embed_tokens(torch.tensor([tokenizer.encode(row["corrupt"])]))
        )
        kept = []
        swapped = [
            (x, lambda m, i, o: corrupt @ m.weight.T) for x in (attention.k_proj, attention.v_proj)
        ]
        run(row["clean"], [*swapped, (attention.o_proj, lambda m, i, o: kept.append(i[0]))], row)

        def one_head(module, inputs, output):
            mixed = inputs[0].clone()
            mixed[..., 8:16] = kept[0][..., 8:16]
            return mixed @ module.weight.T

        cut = run(row["clean"], [(attention.o_proj, one_head)], row)
        return cut, run(row["clean"], (), row), run(row["corrupt"], (), row)

    cut, clean, corrupt = np.mean([scores(row) for row in rows], 0)
    return (cut - corrupt) / (clean - corrupt)


@pytest.mark.slow
def test_one_heads_keys_and_values_are_cut_without_its_groups(llama, tmp_path):
    folder, model, tokenizer, rows = llama
    (tmp_path / "mib.json").write_text(json.dumps(without_one_heads_keys_and_values()))
    found = probes.find_circuit(folder, pairs=rows, evaluate=tmp_path / "mib.json")
    expected = faithfulness_by_hand(model, tokenizer, rows)
    assert found["faithfulness"]["mean"] == pytest.approx(expected, abs=1e-3) != 1
    assert (len(found["edges"]["named"]), found["edges"]["total"]) == (108, 110)

    files = output_files(found.typed, found)
    written = json.loads(files["mib.json"])
    assert {k for k, x in written["edges"].items() if not x["in_graph"]} == set(CUT)
    assert written["bos"] is False
    again = Circuit.given(json.loads(files["circuit.json"]))
    assert len(again.edge_ids(EdgeGraph(PER_HEAD))) == 108
    with pytest.raises(InputError, match="only some heads of a group"):
        again.edge_ids(EdgeGraph(GROUPED))


def test_nodes_are_ranked_whole_and_one_without_a_score_is_always_in():
    graph = EdgeGraph(Sizes(1, 2, 2, 8, 4, 4, False))
    ranking = Ranking.of_nodes(graph, np.array([np.nan, 0.2, 0.9, 0.5]))  # embed, two heads, MLP
    best = [set(map(str, graph.edges(ranking.best(share, graph)))) for share in (0, 0.4, 0.7, 1)]
    assert best[0] == {"embed -> logits"}
    assert best[1] - best[0] == {*(f"embed -> L0H1.{x}" for x in "QKV"), "L0H1 -> logits"}
    assert best[2] - best[1] == {"embed -> L0MLP", "L0H1 -> L0MLP", "L0MLP -> logits"}
    assert len(best[3]) == len(graph)


def test_a_file_of_node_scores_is_cut_to_the_nodes_that_fit(llama, tmp_path):
    scores = {name: {"score": 0.1} for name in without_one_heads_keys_and_values()["nodes"]}
    scores |= {"input": {"score": 3}, "m1": {"score": -2}, "a0.h2": {"score": 1}}
    scores |= {"a1.h0": {"score": 1.5, "neurons": [False] * 32}}
    (tmp_path / "nodes.json").write_text(json.dumps({"nodes": scores}))
    folder, *_, rows = llama
    found = probes.find_circuit(
        folder, pairs=rows, evaluate=tmp_path / "nodes.json", size=11, bos=False
    )
    assert found["circuit"] == ["L0H2", "L1MLP"] and len(found["edges"]["named"]) == 8
    assert found["areas"]["scored"]
