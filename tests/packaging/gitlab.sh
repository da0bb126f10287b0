#!/bin/bash
# gitlab.sh BINARY: runs the lines of the GitLab example's agent job, as a shell executor and a Docker executor would.
# A stand-in for Codex runs the task as a shell script.
set -euo pipefail
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
# shellcheck source=tests/packaging/engine.sh
. "$(dirname "$0")/engine.sh"
readonly project=/opt/builds/group/project token=glcbt-the-jobs-token-0123456789

# job PYTHON-EXPRESSION: prints a part of the job.
job() {
    "$EGRESSGATE_TOOLS/ship-python/bin/python" -c "import sys, yaml; job = yaml.safe_load(sys.stdin)['codex']; print($1, sep='\n')" \
        <"$checkout/config/ci/gitlab-ci.yml"
}

publish_codex() {
    mkdir "$work/package"
    echo '{"name": "@openai/codex", "version": "0.177.4", "bin": {"codex": "codex"}}' >"$work/package/package.json"
    # shellcheck disable=SC2016 # the stand-in's shell expands it
    printf '%s\n' '#!/bin/bash' 'eval "${*: -1}"' >"$work/package/codex"
    tar -C "$work" -czf "$work/codex.tgz" package
    npm_publish "$work/codex.tgz"
}

# The runner's checkout, with the build job's artifact, and the job as the runner would write it.
prepare() {
    mkdir -p /opt/runner/egressgate
    cp -a "$EGRESSGATE_TOOLS/node24" /opt/runner/node
    workstation_policy >/opt/runner/egressgate/config.toml
    git init -q "$project"
    git -C "$project" remote add origin "https://gitlab-ci-token:$token@gitlab.example/group/project.git"
    install -D "$1" "$project/.egressgate/bin/egressgate"
    cat >/opt/runner/job.sh <<SH
export PATH=/opt/runner/node/bin:\$PATH OPENSSL_CONF=/dev/null XDG_CONFIG_HOME=/opt/runner npm_config_registry=$site npm_config_audit=false
export CI=true CI_BUILDS_DIR=/opt/builds CI_JOB_ID=7 CI_JOB_TOKEN=$token CI_REPOSITORY_URL=$(git -C "$project" remote get-url origin)
export CI_PROJECT_URL=https://gitlab.example/group/project CODEX_API_KEY=sk-a-made-up-key-0123456789 API_TOKEN=$secret
export JOB_DIR=$(job "job['variables']['JOB_DIR']") TASK=\$1
cd $project
(set -eo pipefail; $(job "*job['before_script'], *job['script']"))
echo "exit \$?"
(set -eo pipefail; $(job "*job['after_script']"))
SH
}

on_shell_executor() {
    as_user bash /opt/runner/job.sh "$1"
}

# Docker's default capabilities, and the runner's settings from docs/ci.md.
docker_options=(--security-opt seccomp:unconfined --security-opt apparmor:unconfined --volume /run/hidden/proc:/root/proc)

on_docker_executor() {
    docker run --rm --user "$(job "job['image']['docker']['user']")" "${docker_options[@]}" \
        --add-host={,api.}example.com:"$origin" --volume /opt/builds:/opt/builds --volume /opt/runner:/opt/runner:ro \
        job-image bash /opt/runner/job.sh "$1"
}

check_job() {
    check_requests "$@"
    expect "$1: the job's token is nowhere to be read" '^0$' "$2" "(env; cat .git/config) | grep -c '[g]${token#g}'"
    expect "$1: a refusal fails the job" '^exit 3$' "$2" 'ln -sf ../planted egress.html; curl -sS https://unlisted.example/'
    expect "$1: the report is kept" unlisted.example cat "$project/egress.html"
    expect "$1: a planted link is not followed" 'No such file' cat "$project/../planted"
}

add_user
start_origin
start_site
allow_nested_proc
publish_codex
prepare "$1"
chown -R tester: /opt/builds
check_job "gitlab, shell" on_shell_executor

start_docker --iptables
docker run --name job --network none "$base" useradd --create-home --uid 1000 node
docker commit job job-image >/dev/null
# The Docker executor clones as root, with a umask of 0.
chown -R root: /opt/builds
chmod -R a+rwX /opt/builds
check_job "gitlab, docker" on_docker_executor
docker_options=(--privileged)
expect "gitlab, docker: a privileged runner needs nothing else" '^hello$' on_docker_executor 'curl -sS https://example.com/'
