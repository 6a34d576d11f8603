site_name: Schuss
site_description: Which optimizer should I use, with which settings, and how sure can I be?
use_directory_urls: false  # so that the built pages also work as files

nav:
  - index.md
  - installing.md
  - Comparing:
      - On a table: tables.md
      - Training with the result: training.md
      - On your own model: models.md
      - With your own training code: functions.md
      - On a pretrained model: fine-tuning.md
      - On a cluster: cluster.md
      - search.md
      - studies.md
      - verdict.md
  - Optimizers:
      - Using them: optimizers.md
      - With Lightning or the Trainer: trainers.md
      - keras-and-optax.md
      - Their equations: equations.md
      - rules.md
  - The papers:
      - Reproducing them: papers.md
      - What holds: findings.md
  - Reference:
      - performance.md
      - formats.md
      - architecture.md

theme:
  name: readthedocs
  highlightjs: false  # it would come from the network

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

extra_css: [manual.css]
hooks: [tools/equations.py]

validation:
  omitted_files: warn
  anchors: warn
