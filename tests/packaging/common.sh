# shellcheck shell=bash
# What the tests of the shipped files share. Sourcing it restarts the test under isolate.sh.
[ $$ = 1 ] || exec "$(dirname "$0")/isolate.sh" bash "$0" "$@"

checkout=$(realpath "$(dirname "$0")/../..")
readonly checkout work=/run/test origin=10.99.0.10 site=http://10.99.0.10:8000 secret=the-real-api-token-0123456789

fail() {
    printf 'FAILED: %s\n' "$*" >&2
    tail -n 12 "$work"/*.log | cut -c -300 >&2
    exit 1
}

# expect WHAT PATTERN COMMAND...: the command's output, whatever its status, must hold the pattern.
expect() {
    local output
    output=$("${@:3}" 2>&1 </dev/null) || true
    grep -Eq -- "$2" <<<"$output" || fail "$1"$'\n'"wanted: $2"$'\n'"got: $output"
    echo "ok: $1"
}

# await COMMAND...: repeats the command until it succeeds.
await() {
    local deadline=$((SECONDS + 240))
    until "$@" >"$work/await" 2>&1; do
        ((SECONDS < deadline)) || fail "timed out: $*"$'\n'"$(cat "$work/await")"
        sleep 0.5
    done
}

# daemon NAME COMMAND...: starts a server, which ends with the test.
daemon() {
    "${@:2}" >"$work/$1.log" 2>&1 </dev/null &
}

# Serves example.com, api.example.com and unlisted.example at $origin, under a root that the system now trusts.
start_origin() {
    local new=(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2)
    "${new[@]}" -subj /CN=root -keyout "$work/root.key" -out "$work/root.crt" 2>/dev/null
    "${new[@]}" -subj /CN=origin -CA "$work/root.crt" -CAkey "$work/root.key" -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=DNS:example.com,DNS:api.example.com,DNS:unlisted.example -keyout - -out - >"$work/origin.pem" 2>/dev/null
    cp "$work/root.crt" /etc/ssl/certs/ca-certificates.crt
    printf '%s\n' '127.0.0.1 localhost test' "$origin example.com api.example.com unlisted.example" >/etc/hosts
    ip address add "$origin/32" dev lo
    daemon origin python3 "$checkout/tests/packaging/origin.py" "$work/origin.pem" "$secret"
    await grep -q listening "$work/origin.log"
}

# Prints a shipped policy or manifest, with the one thing added that it lacks to reach the origin: a private address.
allowing_origin() {
    sed "s|^\( *\)\[network\]|&\n\1allowed_networks = [\"$origin/32\"]|" "$checkout/$1"
}

# check_requests NAME COMMAND...: the command runs a shell script, its last argument, as the workload.
# shellcheck disable=SC2016 # the workload's shell expands these
check_requests() {
    local name=$1
    shift
    expect "$name: an allowed host answers" '^hello$' "$@" 'curl -sS https://example.com/'
    expect "$name: an unlisted host is refused" 'x-egressgate-reason: not_allowed' "$@" 'curl -sSi https://unlisted.example/refused'
    expect "$name: the alias becomes the secret" 'with the secret' \
        "$@" 'curl -sS -H "Authorization: Bearer $API_TOKEN" https://api.example.com/v1/x'
    expect "$name: the hook holds" hook_denied "$@" 'curl -sSi -H "Authorization: Bearer $API_TOKEN" https://api.example.com/refused'
    expect "$name: the origin saw neither refused request" '^0$' grep -c refused "$work/origin.log"
    # The brackets keep the pattern from matching itself, and `run` from replacing it with the alias.
    expect "$name: the workload does not have the secret" '^0$' "$@" "env | grep -c '[t]${secret#t}'"
}

# check_confinement NAME COMMAND...: the same, for a workload that has the gate as its only way out.
check_confinement() {
    expect "$1: TCP cannot go round the gate" '^curl: \(7\)' "${@:2}" "curl -sSk --noproxy '*' --max-time 20 https://$origin/"
    expect "$1: nor can UDP" 'not permitted|unreachable' "${@:2}" "bash -c 'echo x >/dev/udp/$origin/53'"
    expect "$1: the workload cannot lift the rules" 'not permitted' "${@:2}" '/usr/sbin/nft flush ruleset'
    expect "$1: neither key nor secret is shared" '^0$' \
        "${@:2}" "test -s /run/egressgate/ca.pem && cat /run/egressgate/* | grep -ca -e PRIVATE -e $secret"
}

# Makes the ordinary user `tester`, with its home in memory.
add_user() {
    useradd --no-log-init --uid 4321 --create-home --home-dir /run/home tester
}

# as_user [NAME=VALUE...] COMMAND...
as_user() {
    setpriv --reuid tester --regid tester --clear-groups \
        env -i --chdir /run/home PATH=/usr/local/bin:/usr/bin HOME=/run/home TMPDIR=/run/tmp XDG_RUNTIME_DIR=/run/user/4321 "$@"
}

# Serves the folder $work/site at $site, to stand in for a registry or a download page.
start_site() {
    mkdir "$work/site"
    daemon site python3 -m http.server --bind "$origin" --directory "$work/site" 8000
    await curl -sSf "$site/"
}

# npm_publish TARBALL...: gives the site the document that a registry has for these versions of one package.
npm_publish() {
    cp "$@" "$work/site"
    python3 "$checkout/tests/packaging/npm_publish.py" "$work/site" "$site" "${@##*/}"
}

# Prints Compose's policy without its settings for a container.
workstation_policy() {
    allowing_origin config/compose/policy.toml | sed '/^\[serve\]/,$d'
}

# `run` mounts a /proc of its own, which the kernel allows only while some /proc has nothing mounted over it.
allow_nested_proc() {
    mkdir -m 700 /run/hidden /run/hidden/proc
    mount -t proc proc /run/hidden/proc
}
