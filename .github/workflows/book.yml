# Test, execute every notebook, check the site in a browser, and publish it from main.
name: book

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # PyTorch without CUDA is gigabytes smaller
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
          cache-dependency-path: constraints.txt
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: actions/cache@v6
        with:
          path: ~/.cache/huggingface
          key: weights-${{ hashFiles('notebooks/src/*.py') }}
          restore-keys: weights-
      - uses: actions/cache@v6
        with:
          path: ~/.local/share/derm/samples
          key: samples-${{ hashFiles('derm_utils/data/catalog.py') }}
      - run: make install
      - name: Download the real sample images
        run: .venv/bin/derm data get samples
        continue-on-error: true # without them, the pages show synthetic figures
      - run: .ci/run
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
