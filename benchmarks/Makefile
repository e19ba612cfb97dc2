# Every measured figure in the docs. Run `make bench` in the folder above, on a quiet machine.
# Each target leaves its tables in $(OUT)/NAME.txt, and is not repeated while that file exists.
PYTHON := .venv/bin/python
FUSION := .venv/bin/fusion
GALAXY10 := $(DATA)/galaxy10-1000/catalogue.csv
PHOTOMETRY := --photometry $(DATA)/galaxy10-1000/sdss.csv
FROZEN := $(OUT)/galaxy10/default
voted = $(DATA)/$(1)/images --votes $(DATA)/$(1)/labels.csv

NAMES := galaxy-zoo extraction accuracy framing labels ablation junk dropout training finetuning cnns \
	morphometry copies audit epochs tree votes grid commands further startup scale mosaics sdss-field containers
NAMES += search search-speed
NAMES += fractions
NAMES += explore
NAMES += epistemic adaptation fast

# Not part of all: one is a share of further, one needs a GPU, and the others the galaxies of Dai & Tong (2018) in LARGE.
BY_NAME := quick gpu large learning-curve

.PHONY: all $(NAMES) $(BY_NAME)
.NOTPARALLEL:
.ONESHELL:
.SHELLFLAGS := -ec

all: $(NAMES)

$(NAMES) $(BY_NAME): %: $(OUT)/%.txt
	@cat $<

$(OUT)/%.txt:
	@mkdir -p $(OUT)
	{ $($*)
	} > $@.unfinished
	mv $@.unfinished $@

$(OUT)/epistemic.txt $(OUT)/adaptation.txt: | $(OUT)/accuracy.txt
$(OUT)/copies.txt: | $(OUT)/scale.txt
$(OUT)/accuracy.txt: | $(OUT)/extraction.txt
$(patsubst %,$(OUT)/%.txt,framing labels ablation junk dropout training finetuning fractions startup): | $(OUT)/accuracy.txt

define extraction
rm -rf $(OUT)/galaxy10
$(PYTHON) benchmarks/extraction.py $(GALAXY10) $(OUT)/galaxy10 $(PHOTOMETRY)
endef

define fast
$(PYTHON) benchmarks/fast_extraction.py $(DATA)/gz2-fractions-5000/images 384
$(FUSION) run $(GALAXY10) $(PHOTOMETRY) --cv 5 --backbone fast -w $(OUT)/fast
endef

define large
$(FUSION) run $(LARGE) --backbone fast -w $(OUT)/large
$(FUSION) run $(LARGE) --backbone fast --finetune -w $(OUT)/large
endef

$(OUT)/learning-curve.txt: | $(OUT)/large.txt
learning-curve = $(PYTHON) benchmarks/learning_curve.py $(LARGE) $(OUT)/large/split.csv $(OUT)/curve --backbone fast

define gpu
rm -rf $(OUT)/gpu
$(PYTHON) benchmarks/gpu.py $(DATA)/gz2-folders-1250 $(OUT)/gpu
endef

define search
$(FUSION) extract-features $(GALAXY10) -w $(OUT)/search/galaxy10
$(FUSION) extract-features $(DATA)/gz-rings-470/catalogue.csv -w $(OUT)/search/rings
$(FUSION) extract-features $(DATA)/gz2-fractions-5000/images -w $(OUT)/search/gz2
$(PYTHON) benchmarks/search.py similar $(OUT)/search/rings $(OUT)/search/galaxy10
$(PYTHON) benchmarks/search.py odd $(OUT)/search/gz2 $(DATA)/gz2-fractions-5000/labels.csv
$(PYTHON) benchmarks/search.py finding $(OUT)/search/galaxy10
$(PYTHON) benchmarks/search.py learning $(OUT)/search/galaxy10
endef

search-speed = $(PYTHON) benchmarks/search_speed.py $(OUT)

galaxy-zoo = $(PYTHON) benchmarks/galaxy_zoo.py $(GALAXY10) $(FROZEN)

define containers
$(PYTHON) benchmarks/containers.py
endef

define accuracy
$(PYTHON) benchmarks/accuracy.py $(GALAXY10) $(FROZEN) $(PHOTOMETRY)
$(PYTHON) benchmarks/accuracy.py $(DATA)/gz2-folders-1250 $(OUT)/gz2-folders
$(PYTHON) benchmarks/accuracy.py $(DATA)/gz2-folders-1250 $(OUT)/gz2-folders-cls --pooling cls
$(PYTHON) benchmarks/tree_classes.py $(DATA)/gz2-tree-1000 $(OUT)/gz2-tree.csv
$(PYTHON) benchmarks/accuracy.py $(OUT)/gz2-tree.csv $(OUT)/gz2-tree
endef

framing = $(PYTHON) benchmarks/framing.py $(GALAXY10) $(FROZEN)
labels = $(PYTHON) benchmarks/labels.py $(FROZEN)
ablation = $(FUSION) ablate -w $(FROZEN)
epistemic = $(PYTHON) benchmarks/epistemic.py $(FROZEN) $(OUT)/gz2-folders
adaptation = $(PYTHON) benchmarks/adaptation.py $(FROZEN) $(OUT)/gz2-folders
dropout = $(PYTHON) benchmarks/dropout.py $(FROZEN)
training = $(PYTHON) benchmarks/training.py $(FROZEN)

define fractions
$(FUSION) extract-features $(DATA)/gz2-fractions-5000/images -w $(OUT)/gz2-fractions
$(PYTHON) benchmarks/class_fractions.py $(OUT)/gz2-fractions 1000 $(DATA)/gz2-fractions-5000/labels.csv
$(PYTHON) benchmarks/class_fractions.py $(OUT)/gz2-folders 625
$(PYTHON) benchmarks/class_fractions.py $(FROZEN) 500
endef

define junk
$(PYTHON) benchmarks/junk.py $(FROZEN) $(DATA)/gz2-folders-1250 $(DATA)/gz-rings-470/catalogue.csv
$(PYTHON) benchmarks/junk.py $(OUT)/gz2-folders $(GALAXY10) $(DATA)/gz-rings-470/catalogue.csv
endef

define finetuning
$(FUSION) run $(GALAXY10) $(PHOTOMETRY) -w $(OUT)/untuned
$(FUSION) finetune $(GALAXY10) -w $(OUT)/tuned
$(FUSION) run $(GALAXY10) $(PHOTOMETRY) --backbone $(OUT)/tuned/backbone -w $(OUT)/tuned
$(PYTHON) benchmarks/leak.py $(OUT)/tuned $(OUT)/untuned
endef

define cnns
$(FUSION) finetune $(GALAXY10) --model efficientnet-b0 -w $(OUT)/efficientnet
$(FUSION) finetune $(GALAXY10) --model simple-cnn -w $(OUT)/simple-cnn
endef

define morphometry
$(PYTHON) benchmarks/morphometry_speed.py $(DATA)
$(PYTHON) benchmarks/morphometry_agreement.py $(DATA)
$(PYTHON) benchmarks/morphometry_saturation.py $(DATA)
$(PYTHON) benchmarks/morphometry_errors.py
$(PYTHON) benchmarks/morphometry_crowding.py $(DATA)
$(PYTHON) benchmarks/morphometry_isolated.py $(DATA)
$(PYTHON) benchmarks/morphometry_renderings.py $(DATA)
endef

copies = $(PYTHON) benchmarks/copies.py $(DATA) --among $(OUT)/simulated/survey-177460-64px/catalogue.csv

audit = $(PYTHON) benchmarks/audit.py $(GALAXY10) $(DATA)/gz2-folders-1250 $(DATA)/gz-rings-470/catalogue.csv

epochs = $(PYTHON) benchmarks/study.py $(DATA)/gz2-fractions-5000/images $(DATA)/gz2-fractions-5000/labels.csv
grid = $(FUSION) study $(call voted,gz2-fractions-5000) --image-size 64 --jobs 2 -w $(OUT)/grid
tree = $(FUSION) study $(call voted,gz2-tree-1000) --image-size 64 --jobs 2 -w $(OUT)/tree \
	--augmentations rotation+flip,none --fractions 0.25,0.5,1

votes = $(PYTHON) benchmarks/votes.py $(addprefix $(DATA)/gz2-fractions-5000/,images labels.csv) $(OUT)/votes

commands = $(PYTHON) benchmarks/commands.py $(DATA) $(OUT)/simulated
further = $(PYTHON) benchmarks/commands.py $(DATA) $(OUT)/simulated --further
quick = $(PYTHON) benchmarks/commands.py $(DATA) $(OUT)/simulated --quick
startup = $(PYTHON) benchmarks/startup.py $(DATA)/gz2-folders-1250 $(FROZEN)
scale = $(PYTHON) benchmarks/scale.py $(OUT)/simulated
explore = $(PYTHON) benchmarks/explore.py
mosaics = $(PYTHON) benchmarks/mosaics.py
sdss-field = $(PYTHON) benchmarks/sdss_field.py $(DATA)/sdss-field $(OUT)/sdss-field
