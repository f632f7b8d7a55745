site_name: sb3_double
use_directory_urls: false
theme:
  name: material
  font: false
  features: [content.code.copy]
nav:
  - Start: index.md
  - Solve your task:
      - Choosing an agent: choosing.md
      - Observations, actions and masks: spaces.md
      - Agents with memory: memory.md
      - How good is the agent: assessing.md
      - When it does not learn: not_learning.md
      - Saving and resuming: saving.md
      - RL Zoo and Atari: zoo.md
      - Coming from SB3's DQN: from_sb3.md
  - Compare agents:
      - Studies: studies.md
      - Reports: reports.md
      - Tuning: tuning.md
      - Overestimation: overestimation.md
      - Ensembles and IQN: ensembles.md
      - When double learning pays: double_learning.md
  - Try your own idea:
      - From an idea to a figure: own_idea_tutorial.md
      - Write your own objective: objectives.md
  - Learn from logs: logs.md
  - Deploy an agent: deploy.md
  - Reference:
      - Agents and options: agents.md
      - Study reference: study_reference.md
      - Results: results.md
      - Speed and memory: speed.md
      - Architecture: architecture.md
      - API: api.md
hooks: [docs/readme_as_index.py]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: sphinx
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            separate_signature: true
            merge_init_into_class: true
