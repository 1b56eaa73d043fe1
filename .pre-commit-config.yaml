repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: python -m uv run ruff check --fix, language: system, types: [python]}
      - {id: format, name: format, entry: python -m uv run ruff format, language: system, types: [python]}
