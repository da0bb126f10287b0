#!/bin/bash
# packages.sh FOLDER: installs the files of packaging/build.sh, and has an ordinary user do the main job with each.
set -euo pipefail
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
dist=$(realpath "$1")
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$checkout/Cargo.toml")
readonly dist version

# under_run GATE SCRIPT
under_run() {
    as_user "API_TOKEN=$secret" env --chdir project "$1" run --config ../policy.toml -- sh -c "$2"
}

test_archive() {
    expect "archive: the checksums hold" '^4$' sh -c "cd '$dist' && sha256sum --check SHA256SUMS | grep -c OK"
    mkdir /opt/egressgate
    tar -C /opt/egressgate -xzf "$dist"/*.tar.gz
    expect "archive: the binary needs no C library" "^egressgate $version" chroot /opt/egressgate /egressgate --version
    expect "archive: its addresses are randomised" 'Type: +DYN' readelf --file-header /opt/egressgate/egressgate
    expect "archive: it has the licences of what it contains" '^===== aws-lc-sys' cat /opt/egressgate/NOTICES
    check_requests archive under_run /opt/egressgate/egressgate
}

test_deb() {
    local profile=/etc/apparmor.d/egressgate
    # Container images tell dpkg to leave man pages out.
    rm -f /etc/apparmor.d/abi/4.0 /etc/dpkg/dpkg.cfg.d/*
    dpkg --force-unsafe-io --no-triggers --install "$dist"/*.deb >/dev/null
    check_requests deb under_run egressgate
    expect "deb: it has a man page" 'egressgate run' env MANWIDTH=200 man egressgate
    expect "deb: bash completes" '^complete ' bash -c '. /usr/share/bash-completion/completions/egressgate && complete -p egressgate'
    expect "deb: fish completes" '^serve' as_user fish -c 'complete -C "egressgate se"'
    expect "deb: the user unit starts this binary" '^ExecStart=/usr/bin/egressgate ' cat /usr/lib/systemd/user/egressgate.service
    expect "deb: AppArmor 3 is not given the profile" 'No such file' cat "$profile"
    install -D /dev/null /etc/apparmor.d/abi/4.0
    dpkg --force-unsafe-io --no-triggers --install "$dist"/*.deb >/dev/null
    expect "deb: AppArmor 4 is" userns, cat "$profile"
    dpkg --no-triggers --remove egressgate >/dev/null
    expect "deb: removal leaves neither" '^2$' sh -c "ls $profile /usr/bin/egressgate 2>&1 | grep -c 'No such file'"
}

test_npm() {
    npm_publish "$dist"/*.tgz
    local install=(npm install --silent --no-audit --no-update-notifier --ignore-scripts --registry "$site" egressgate)
    "${install[@]}" --global --prefix /usr/local
    check_requests npm under_run egressgate
    expect "npm: the exit status is the command's" '^7$' as_user sh -c 'cd project; egressgate run -- sh -c "exit 7"; echo $?'
    "${install[@]}" --prefix /opt/project
    expect "npm: it works as a project's dependency" '^hello$' under_run /opt/project/node_modules/.bin/egressgate 'curl -sS https://example.com/'
    rm -r /opt/project/node_modules/egressgate-*
    expect "npm: a missing binary is explained" omit=optional /opt/project/node_modules/.bin/egressgate --version
    rm /usr/local/bin/egressgate
}

output() {
    sed -n "s/^$1=//p" /run/home/output | tail -1
}

# action_step SCRIPT ARGUMENT INPUT=VALUE...: runs a step with what a runner would give it, and prints its status last.
action_step() {
    local status=0
    as_user GITHUB_ACTION_PATH=/opt/action GITHUB_SERVER_URL="$site" RUNNER_{TOOL_CACHE,TEMP}=/run/tmp \
        GITHUB_OUTPUT=/run/home/output GITHUB_PATH=/run/home/path GITHUB_STEP_SUMMARY=/run/home/summary \
        GATE_REPOSITORY=owner/egressgate GATE_REF=a-commit GATE_{SHA256,CONFIG,PRESETS,ALLOW,PASS_ENV,FAIL_ON_DENY}= "${@:3}" \
        env --chdir project bash "/opt/action/config/ci/$1.sh" "$2" || status=$?
    echo "exit $status"
}

# download INPUT=VALUE...: says where the gate will come from.
download() {
    as_user truncate --size 0 output
    action_step action-install download "$@"
    [ -z "$(output key)" ] || echo "from source"
    [ ! -x "$(output root)/bin/egressgate" ] || echo "from the release"
}

action() {
    action_step action-run '' PATH="$(cat /run/home/path):/usr/bin" "$@"
}

action_script() {
    action "API_TOKEN=$secret" GATE_CONFIG=../policy.toml GATE_RUN="$1"
}

test_action() {
    mkdir -p /opt/action "$work/site/owner/egressgate/releases/download"
    cp -r "$checkout"/{Cargo.toml,Cargo.lock,build.rs,config,src} /opt/action
    expect "action: a tag with no release is compiled" 'from source' download "GATE_REF=v$version"
    ln -s "$dist" "$work/site/owner/egressgate/releases/download/v$version"
    expect "action: a commit with no checksum is compiled" 'from source' download
    expect "action: a wrong checksum stops it" '^exit 1$' download "GATE_SHA256=$(printf '%064d' 0)"
    expect "action: a tag takes the binary" 'from the release' download "GATE_REF=v$version"
    expect "action: so does a checksum" 'from the release' download "GATE_SHA256=$(sha256sum "$dist"/*.tar.gz | cut -c -64)"
    expect "action: that needs no compiler" '^exit 0$' action_step action-install install "GATE_ROOT=$(output root)"
    check_requests action action_script

    local input lists=(GATE_ALLOW=$'*.example.org,\r\n'"$origin:8000" GATE_PRESETS='codex github'
        GATE_RUN="curl -sS https://unlisted.example/refused; curl -sS $site/")
    expect "action: lists are split" 'Directory listing' action "${lists[@]}"
    expect "action: the log is an output" '"host":"unlisted.example"' cat "$(output log)"
    expect "action: the summary names the refusal" unlisted.example cat /run/home/summary
    expect "action: fail-on-deny fails the step" '^exit 3$' action "${lists[@]}" GATE_FAIL_ON_DENY=True
    expect "action: the script's failure is the step's" '^exit 1$' action GATE_RUN=$'false | true\ntrue'
    expect "action: only the named secret is passed" '^ONE_TOKEN=made-up-one$' \
        action ONE_TOKEN=made-up-one TWO_TOKEN=made-up-two GATE_PASS_ENV=ONE_TOKEN GATE_RUN='env | grep -E "^(ONE|TWO)_" | xargs'
    expect "action: a mistyped switch runs nothing" '^exit 2$' action GATE_FAIL_ON_DENY=yes GATE_RUN=true
    # shellcheck disable=SC2016 # it must stay text
    for input in GATE_{ALLOW,PRESETS,CONFIG}={'$(id>ran)','";id>ran;"'}; do
        expect "action: $input is refused" '^exit 125$' action "$input" GATE_RUN=true
    done
    expect "action: and none was run" 'No such file' cat /run/home/project/ran
}

add_user
start_origin
allow_nested_proc
as_user mkdir project
workstation_policy >/run/home/policy.toml
start_site
test_archive
test_deb
test_npm
test_action
