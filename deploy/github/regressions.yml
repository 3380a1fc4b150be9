# Runs the regression cases on pull requests. Copy it to .github/workflows/ in your app's repository.
name: Regression cases

on:
  pull_request:
    # Add every file that names a model or builds a prompt: a change anywhere else is not tested.
    paths: ["evals/**", "prompts/**", "cuelight.toml"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: regressions-${{ github.ref }}
  cancel-in-progress: true

jobs:
  eval:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install cuelight
        # Set this repository variable to a pinned requirement, such as git+https://HOST/cuelight@v0.1.0.
        run: pip install "${CUELIGHT_REQUIREMENT:?Set the repository variable CUELIGHT_REQUIREMENT}"
        env:
          CUELIGHT_REQUIREMENT: ${{ vars.CUELIGHT_REQUIREMENT }}
      - name: Run the cases
        # Add --candidate NAME to test a new prompt or model. If cuelight.toml has a judge, pass its key too.
        run: >-
          cuelight eval evals/regressions.jsonl --api-key-env MODEL_API_KEY
          --max-cost 5 --report "$GITHUB_STEP_SUMMARY" --junit regressions.xml
        env:
          MODEL_API_KEY: ${{ secrets.MODEL_API_KEY }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: regressions
          path: regressions.xml
