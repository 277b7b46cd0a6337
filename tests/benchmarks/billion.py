"""The search of docs/results/billion.md. Delete artifacts/pythia-1b.json to run it again."""

from tests.benchmarks.studies import search

MODEL = "--model EleutherAI/pythia-1b --dtype bfloat16"
TASK = "--task docs/examples/short-ioi.toml --examples 256 --size 256"

if __name__ == "__main__":
    print(search(f"{MODEL} {TASK}", "pythia-1b"))
