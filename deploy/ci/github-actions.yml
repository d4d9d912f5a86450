# For .github/workflows/ of the repository that holds spawnd/policy.toml. Copy review-policy.sh to
# ci/, and use a runner that has spawnd's package. It needs no broker, users or secrets.
name: Review the spawnd policy
on:
  pull_request:
    paths: ["spawnd/**"]
permissions:
  contents: read
  security-events: write
jobs:
  review:
    runs-on: [self-hosted, linux]
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - run: ci/review-policy.sh spawnd/policy.toml "$BASE" --system
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
      - if: always() && hashFiles('policy.sarif') != ''
        uses: github/codeql-action/upload-sarif@v4
        with:
          sarif_file: policy.sarif
