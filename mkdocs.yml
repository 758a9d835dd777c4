site_name: Marionette
site_dir: build/site
strict: true
use_directory_urls: false  # so that the built site opens from disk

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

hooks: [tools/docs_hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/source]  # tools/docs_hooks.py lays the package out there
          options:
            extensions: [tools/docs_comments.py]
            filters: ["!^_", "!^(beside|runs_user_code|as_stored|without_kernels|cost|ends|carries)$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - index.md
  - Tutorials:
      - tutorials/first-agent.md
      - tutorials/own-model.md
      - tutorials/own-env.md
      - tutorials/log.md
      - tutorials/dance.md
  - How-to guides:
      - how-to/train.md
      - how-to/perception.md
      - how-to/videos.md
      - how-to/tasks.md
      - how-to/rules.md
      - how-to/control.md
      - how-to/planning.md
      - how-to/fit.md
      - how-to/benchmark.md
      - how-to/video-models.md
      - how-to/learn.md
      - how-to/flat-worlds.md
      - how-to/trust.md
      - how-to/csv.md
      - how-to/logs.md
      - how-to/import.md
      - how-to/export.md
      - how-to/gpu.md
      - how-to/scaling.md
  - Reference:
      - reference/environment.md
      - reference/observation.md
      - reference/hunt.md
      - reference/crests.md
      - reference/lair.md
      - reference/pixels.md
      - reference/models.md
      - reference/flat-model.md
      - reference/commands.md
      - reference/presets.md
      - reference/import-formats.md
      - reference/formats.md
      - reference/execution.md
      - reference/architecture.md
      - reference/compatibility.md
      - reference/glossary.md
      - Python API:
          - reference/api/env.md
          - reference/api/state.md
          - reference/api/tasks.md
          - reference/api/rules.md
          - reference/api/models.md
          - reference/api/agents.md
          - reference/api/data.md
          - reference/api/flat.md
  - Results:
      - results/index.md
      - results/agents.md
      - results/benchmark.md
      - results/video-models.md
      - results/few-steps.md
      - results/flat-worlds.md
      - results/logs.md
      - results/trust.md
      - results/dynamics.md
      - results/painter.md
      - results/perception.md
      - results/imported.md
      - results/speed.md
