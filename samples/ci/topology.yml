# Copy this to .github/workflows/, and check_topology.sh to ci/.
# To accept a change, commit the artifact's expected.xml to ci/. Its .html files open in any browser.
name: topology
on: pull_request
permissions:
  contents: read

jobs:
  topology:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install and build
        # Your own steps: requirements.txt names netron-export, and the script writes build/float.xml and build/model.xml.
        run: pip install -r requirements.txt && python build_model.py
      - name: Check the rules, and compare the topology
        run: bash ci/check_topology.sh build/model.xml ci/expected.xml topology --no-float --max-weights 500MB
      - name: Hold the accuracy
        # It needs the float model, a few dozen real samples, and the extra of their runtime.
        if: ${{ !cancelled() }}
        run: netron-export blame build/float.xml build/model.xml --data ci/samples.npz --threshold 20 --format markdown -o topology/blame.html >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: topology
          path: topology
