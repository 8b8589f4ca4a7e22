PYTHON ?= python3
DATA ?= data
FULL ?= 0
BIN := .venv/bin
READY := .venv/.installed
SIGNALS := https://raw.githubusercontent.com/voilalab/INR-benchmark/0463b3f0991eaaaf299ab181518804b4d487b1b6/target_signals
TINY_CUDA_NN := git+https://github.com/NVlabs/tiny-cuda-nn\#subdirectory=bindings/torch
FIGURES := $(addprefix reproduce-fig,1 2 3 4 5 6 7 8)
EXTENT := full=$(if $(filter 1,$(FULL)),true,false)

.PHONY: help install install-gpu check-gpu demo test lint data $(FIGURES) reproduce-expressivity
.PHONY: bench bench-estimates bench-mri bench-mri-estimates bench-nerf bench-views bench-inverse bench-timings
.PHONY: bench-noise bench-networks bench-validation

help: ## List these targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## /{printf "  %-23s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
	@echo "  reproduce-fig1 ... 8    Draw a figure of the error-bound paper; FULL=1 runs its whole ladders"

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

install: $(READY) ## Create .venv and install fieldbound in it

# tiny-cuda-nn's build needs the installed torch, and pkg_resources from an older setuptools.
install-gpu: $(READY) ## Also build tiny-cuda-nn and nerfacc; needs CUDA and nvcc
	$(BIN)/pip install 'setuptools<80' wheel ninja
	$(BIN)/pip install --no-build-isolation '$(TINY_CUDA_NN)'
	PATH="$(abspath $(BIN)):$$PATH" MAX_JOBS=4 $(BIN)/python -c 'from nerfacc.cuda._backend import _C; assert _C'

demo: $(READY) ## Run a study on a built-in picture, and print its report's path
	$(BIN)/python -m src.train -m arch=grid,gaplanes,ngp,ffn

test: $(READY) ## Run the tests
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2

check-gpu: $(READY) ## Run every GPU test and benchmark in ten minutes, and write multirun/gpu/gpu.md
	$(BIN)/python benchmarks/gpu.py '$(DATA)' multirun/gpu

lint: $(READY) ## Run ruff, mypy and the import contract
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY) ## Time our fits beside the paper's recipe, on the signals in DATA
	$(BIN)/python benchmarks/ladders.py '$(DATA)'

bench-estimates: $(READY) ## Judge the estimates on signals that played no part in calibration
	$(BIN)/python benchmarks/corpus.py '$(DATA)' multirun/corpus
	$(BIN)/fieldbound calibrate data=multirun/corpus/test out=multirun/judged judge=shipped

bench-networks: $(READY) ## Score the estimates of SIREN, WIRE, splats, FFN and NGP, also on large signals
	$(BIN)/python benchmarks/calibrate_networks.py train '$(DATA)' multirun/networks
	$(BIN)/python benchmarks/calibrate_networks.py score multirun/networks

bench-validation: $(READY) ## Score `compare` with 1% of the true samples
	$(BIN)/python benchmarks/validation.py '$(DATA)'

bench-mri: $(READY) ## Compare the built-in MRI reconstruction with BART's, in error and in time
	$(BIN)/python benchmarks/mri.py '$(DATA)'
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/mri_speed.py '$(DATA)'

bench-mri-estimates: $(READY) ## Evaluate the MRI estimates, the model check and the contrast recovery
	$(BIN)/python benchmarks/mri_estimates.py '$(DATA)' multirun/mri

bench-nerf: $(READY) ## Judge the radiance fields on Lego, and time them beside the paper's recipe
	for part in ladders one-sided speed; do \
		$(BIN)/python benchmarks/nerf.py '$(DATA)/scenes/lego' multirun/nerf/$$part $$part || exit; done

bench-views: $(READY) ## Evaluate other models' renders, the error maps and the next-view ranking
	$(BIN)/python benchmarks/nerf_views.py '$(DATA)' multirun/views

bench-inverse: $(READY) ## Evaluate the matched bootstrap, and fields beside the checkout of 0.1 in RELEASE
	$(BIN)/python benchmarks/inverse.py '$(DATA)' --release '$(RELEASE)'

bench-noise: $(READY) ## Evaluate the matched bootstrap on correlated, Poisson, Rician and camera noise
	$(BIN)/python benchmarks/noise.py '$(DATA)'

bench-timings: $(READY) ## Time each command and its Python function
	$(BIN)/python benchmarks/timings.py '$(DATA)' multirun/timings

# fetch(source, target, sha256): the file appears only once its checksum is right.
define fetch
	mkdir -p $(dir $2)
	curl --fail --location --silent --show-error --output $2.part $(SIGNALS)/$1
	echo '$3  $2.part' | shasum -a 256 --check --quiet
	mv $2.part $2
endef

data: data/images/0131x4.png data/images/0064x4.png data/volumes/dragon_sparse.npy ## Download the paper's signals (research use only)

data/images/0131x4.png:
	$(call fetch,DIV2K/0131x4.png,$@,86e12a9f872ac31c490d2c657847942c62d44a236e601c7e819add326d2c075d)

data/images/0064x4.png:
	$(call fetch,DIV2K/0064x4.png,$@,c59591e8a6062a13515ed393fdf65843aab3f52f08e12d104336046256cb227b)

data/volumes/dragon_sparse.npy:
	$(call fetch,dragon_sparse.npy,$@,bf754af3a701f9075e24cce78481f0a369c1c55b46b1c1b062e96f681d637f3a)

$(FIGURES): reproduce-%: $(READY)
	$(BIN)/fieldbound reproduce experiment=$* 'data=$(DATA)' $(EXTENT)

reproduce-expressivity: $(READY) ## Test the hash-grid paper's claims; FULL=1 adds seeds and signals
	$(BIN)/fieldbound expressivity reproduce=true $(EXTENT)
