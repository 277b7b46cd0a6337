PYTHON ?= python3
VENV ?= .venv
MODEL ?= pythia-160m
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: adder explanations billion tuning edge-circuits scan test test-quick lint install example shipped-counter shipped-dyck shipped-parity counter-circuit dyck-circuit positions counter-seeds programs baselines benchmarks coverage claims replication

scan: install
	$(BIN)/python -m probes.scan --model $(MODEL) $(ARGS)

test: install
	$(PYTEST) $(ARGS)

test-quick: install
	$(PYTEST) -m "not slow and not pretrained" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The committed example scan and the picture of its report. Needs chromium.
example: install
	$(BIN)/python -m probes.scan --model pythia-160m --out scans/example
	cp scans/example/components.csv artifacts/pythia-160m-addition.csv
	chromium --headless --disable-background-networking --hide-scrollbars --window-size=1160,780 \
		$$([ "$$(id -u)" = 0 ] && echo --no-sandbox) \
		--screenshot=docs/results/report.png scans/example/report.html 2>/dev/null

# Retrain a shipped model into artifacts/ and verify it.
shipped-counter shipped-dyck shipped-parity: shipped-%: install
	OMP_NUM_THREADS=1 $(BIN)/python -m trainers.train --task $* --out runs/$*
	mkdir -p artifacts/$*
	cd runs/$* && cp config.json model.safetensors metrics.jsonl summary.json curves.png ../../artifacts/$*
	$(BIN)/python -m probes.verify --model $*
	cp scans/$*-verify/results.json artifacts/$*/verification.json

# The shipped counter's exact circuit and its graph. Rebuild them whenever that model is retrained.
counter-circuit: install
	$(BIN)/python -m probes.circuit --model counter --exact --out scans/counter-exact
	cp scans/counter-exact/circuit.json artifacts/counter/circuit.json
	$(BIN)/python -m probes.circuit --model counter --evaluate artifacts/counter/circuit.json \
		--out scans/counter-graph
	cp scans/counter-graph/figures/circuit.svg docs/results/counter-circuit.svg

# The shipped dyck model's exact circuit.
dyck-circuit: install
	$(BIN)/python -m probes.circuit --model dyck --exact --out scans/dyck-exact
	cp scans/dyck-exact/circuit.json artifacts/dyck/circuit.json

# Which position schemes learn the counter, and with what lookup? See docs/results/training.md.
positions: install
	$(BIN)/python -m trainers.sweep --preset positions --out runs/positions
	$(BIN)/python -m probes.compare --models runs/positions/*_seed=[012] --probes diagonal,patching \
		--examples 128 --no-find-circuit --out scans/positions
	cp scans/positions/comparison.csv artifacts/positions.csv

# Is the circuit the same every time? The five seeds of docs/results/training.md.
counter-seeds: install
	OMP_NUM_THREADS=1 $(BIN)/python -m trainers.sweep --preset positions --only 'rope*' --out runs/positions
	OMP_NUM_THREADS=1 $(BIN)/python -m probes.compare --models runs/positions/rope_seed=? \
		--probes diagonal,patching,ablation --examples 128 --out scans/counter-seeds
	cp scans/counter-seeds/comparison.csv artifacts/counter-seeds.csv
	cp scans/counter-seeds/figures/patching-carry-pairs.svg docs/results/counter-seeds.svg

# The programs of docs/results/how-they-work.md, into artifacts/programs.
TRAIN := OMP_NUM_THREADS=1 $(BIN)/python -m trainers.train --width 32
SAMPLED := --max-states 1 --samples 20000
decompile = OMP_NUM_THREADS=1 $(BIN)/python -m probes.decompile $(2) --out scans/programs/$(1) \
	--overwrite && cp scans/programs/$(1)/program.py artifacts/programs/$(1).py
own_task = $(TRAIN) --task docs/examples/$(2) $(3) --out runs/$(1) && \
	$(call decompile,$(1),--model runs/$(1) --task docs/examples/$(2))
programs: install
	for model in counter counter-built parity dyck; do \
		$(call decompile,$$model,--model $$model) || exit; \
	done
	$(call own_task,lookup,lookup.py:Lookup,--layers 1 --steps 150 --batch-size 32 --learning-rate 0.01)
	$(call own_task,range,range_task.py:Range,--layers 1 --heads 2 --steps 1000)
	$(call own_task,lift,new_tasks.py:Lift,--layers 2 --steps 600 --batch-size 64 --learning-rate 0.01)
	$(call own_task,undo,new_tasks.py:Undo,--layers 2 --steps 600 --batch-size 64 --learning-rate 0.01)
	$(call decompile,paper-recipe,--model artifacts/replication/exact_seed=0 $(SAMPLED))
	OMP_NUM_THREADS=1 $(BIN)/python -m trainers.sweep --preset positions --only 'rope*' --out runs/positions
	for seed in 0 1 2 3 4; do \
		$(call decompile,seed-$$seed,--model runs/positions/rope_seed=$$seed $(SAMPLED)) || exit; \
	done

# Every architecture on one small counter, checked on all its states.
baselines: install
	for arch in transformer lstm gru mamba mamba2; do \
		OMP_NUM_THREADS=1 $(BIN)/python -m trainers.train --task counter --arch $$arch --bits 12 \
			--train-share 0.8 --batch-size 32 --steps 2000 --eval-every 250 --out runs/small-$$arch && \
		$(BIN)/python -m probes.verify --model runs/small-$$arch || exit; \
	done

benchmarks: install
	$(BIN)/python -m tests.benchmarks $(ARGS)

# How often each kind of interval holds the truth: the table in docs/results/coverage.md.
coverage: install
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.benchmarks.coverage $(ARGS)

# The published edge circuits, in artifacts/edge-circuits. ARGS may name some, such as ioi-384.
edge-circuits: install
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.benchmarks.edge_circuits $(ARGS)
	-cp scans/edge-circuits/ioi-384/figures/circuit.svg docs/results/ioi-circuit.svg

# The studies in docs/results/billion.md and tuning.md. Each skips what artifacts/ already holds.
billion: install
	$(BIN)/python -m tests.benchmarks.billion

tuning: install
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.benchmarks.tuning $(ARGS)

# Their explanations, in artifacts/explanations. ARGS may name some, such as ioi-256.
explanations: install
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.benchmarks.explanations $(ARGS)

# The study in docs/results/adder.md: its runs, their compact results, and the claims page with its figure.
ADDER := --model HuggingFaceTB/SmolLM2-360M --prompt-format
ADDER_PATCHING := $(BIN)/python -m probes.scan --probes patching --no-control $(ADDER)
adder: install
	$(BIN)/python -m probes.scan $(ADDER) compact --flip digit,carry --screen 40 --by-position \
		--table-prompts 256 --bases 32 --sets L24H9 L24H2 L24H10 lookup=L24H9,L24H2,L24H10 \
		--out scans/adder/tens
	$(ADDER_PATCHING) compact --screen 20 --column 0 --flip digit --out scans/adder/units
	$(ADDER_PATCHING) compact --screen 10 --column 2 --flip digit,carry,chain --out scans/adder/hundreds
	$(ADDER_PATCHING) compact --screen 20 --digits 2 --flip digit,carry --out scans/adder/two-digits
	$(ADDER_PATCHING) compact --screen 20 --digits 4 --column 2 --flip digit,carry --out scans/adder/four-digits
	$(ADDER_PATCHING) compact --screen 20 --digits 4 --column 2 --flip digit --examples 128 --seed 1 \
		--out scans/adder/four-digits-again
	$(BIN)/python -m probes.circuit $(ADDER) compact --flip carry --ablation corrupt --no-places \
		--method eap-ig --size 150 --examples 64 --out scans/adder/edges-carry
	$(BIN)/python -m probes.claims.adder_record
	$(MAKE) claims

# The shipped measurements, if the code that made them has changed, and the claims page.
claims: install
	$(BIN)/python -m probes.claims --sweep artifacts/replication --out docs/replication --overwrite

# The cpu preset, its compact results and the claims page. It takes hours, and resumes.
replication: install
	$(BIN)/python -m trainers.sweep --preset cpu --out runs/cpu
	$(BIN)/python -m probes.claims --sweep runs/cpu --out docs/replication --overwrite
	rm -rf artifacts/replication && mkdir artifacts/replication
	cd runs/cpu && tar -c runs.csv measurements.json */config.json */metrics.jsonl */summary.json \
		exact_*/model.safetensors short_*/model.safetensors parity_*/model.safetensors \
		transformer_endian=little*/model.safetensors \
		| tar -x -C ../../artifacts/replication

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
