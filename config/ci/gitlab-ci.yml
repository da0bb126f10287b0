# Copy to .gitlab-ci.yml. Set the CI/CD variables CODEX_API_KEY (masked), EGRESSGATE_GIT_URL (the
# repository that you take egressgate from) and EGRESSGATE_COMMIT (the commit that you have reviewed).
# docs/ci.md says what a Docker or shell executor needs.
stages: [build, agent]

egressgate:
  stage: build
  image: rust:1.95-bookworm
  script:
    - cargo install --locked --root .egressgate --git "$EGRESSGATE_GIT_URL" --rev "$EGRESSGATE_COMMIT" egressgate
  cache:
    key: egressgate-$EGRESSGATE_COMMIT
    paths: [.egressgate]
  artifacts:
    paths: [.egressgate/bin]
    expire_in: 1 day

codex:
  stage: agent
  image:
    name: node:22-bookworm
    # As root, the gate would need CAP_SYS_ADMIN, which Docker withholds.
    docker: { user: node }
  variables:
    TASK: Find out why the tests fail, and mend it
    # Outside the checkout, which the agent can change.
    JOB_DIR: $CI_BUILDS_DIR/egressgate-$CI_JOB_ID
  before_script:
    - install -D .egressgate/bin/egressgate "$JOB_DIR/tools/bin/egressgate"
    - npm install --global --prefix "$JOB_DIR/tools" @openai/codex@0.177.4
    - export PATH="$JOB_DIR/tools/bin:$PATH"
  script:
    - >-
      egressgate run --preset codex --allow packages.example.net --fail-on-deny --log "$JOB_DIR/egress.jsonl" --
      codex exec -s danger-full-access -- "$TASK" </dev/null
  after_script:
    # The agent may have left links under these names.
    - rm -rf egress.jsonl egress.html
    - cp "$JOB_DIR/egress.jsonl" .
    - '"$JOB_DIR/tools/bin/egressgate" report --format html egress.jsonl >egress.html'
    - rm -rf "$JOB_DIR"
  artifacts:
    when: always
    paths: [egress.jsonl, egress.html]
