# Copy to .github/workflows/codex.yml. In `uses:`, put the repository that you take egressgate from,
# and the full hash of the commit that you have reviewed.
name: Codex
on:
  workflow_dispatch:
    inputs:
      task:
        description: What Codex should do
        required: true

permissions:
  contents: read

jobs:
  codex:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: npm install --global @openai/codex@0.177.4
      - id: gate
        uses: OWNER/egressgate@COMMIT
        env:
          CODEX_API_KEY: ${{ secrets.CODEX_API_KEY }} # Codex gets an alias
          TASK: ${{ inputs.task }}
        with:
          presets: codex
          allow: packages.example.net
          fail-on-deny: true
          run: codex exec -s danger-full-access -- "$TASK"
      - if: always() && steps.gate.outputs.log
        uses: actions/upload-artifact@v7
        with:
          name: egress-log
          path: ${{ steps.gate.outputs.log }}
