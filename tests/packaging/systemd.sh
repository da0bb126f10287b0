#!/bin/bash
# systemd.sh BINARY: runs the user unit under `systemd --user`, by the steps of docs/install.md.
set -euo pipefail
# shellcheck source=tests/packaging/common.sh
. "$(dirname "$0")/common.sh"
readonly policy=/run/home/.config/egressgate/config.toml

start_systemd() {
    mkdir -p /run/systemd/system
    install -d -o tester -m 700 /run/user/4321
    systemd-machine-id-setup 2>/dev/null
    daemon journald /lib/systemd/systemd-journald
    await test -S /run/systemd/journal/stdout
    # The cgroup that the system's manager would delegate to the user's.
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    local cgroup=/sys/fs/cgroup/user.slice/user-4321.slice/user@4321.service
    mkdir -p "$cgroup"
    chown -R tester "$cgroup"
    (echo "$BASHPID" >"$cgroup/cgroup.procs" && as_user /lib/systemd/systemd --user) >"$work/systemd.log" 2>&1 &
    await as_user systemctl --user start default.target
}

unit_is() {
    [ "$(as_user systemctl --user show --value --property SubState egressgate)" = "$1" ]
}

in_shell() {
    as_user sh -c "eval \"\$(.cargo/bin/egressgate env)\" && $1"
}

reload() {
    as_user systemctl --user reload egressgate && echo reloaded
}

refusals_logged() {
    as_user .cargo/bin/egressgate report --format json | python3 -c 'import json, sys; print(json.load(sys.stdin)["refused"])'
}

add_user
start_origin
start_systemd
install -D "$1" /run/home/.cargo/bin/egressgate
install -Dm644 "$checkout/config/service/egressgate.service" /run/home/.config/systemd/user/egressgate.service
workstation_policy | sed 's|^optional.*|secret = { file = "~/token" }|' | install -D /dev/stdin "$policy"
chown -R tester: /run/home

as_user systemctl --user enable --now egressgate
await unit_is auto-restart
expect "systemd: the journal says why it cannot start" /run/home/token journalctl --output cat
echo "$secret" | as_user sh -c 'umask 077; cat >token'
await as_user .cargo/bin/egressgate health
echo "ok: systemd: it starts by itself once the secret is there"
check_requests systemd in_shell

sed -i 's/^allowed_domains = \[/&"unlisted.example", /' "$policy"
expect "systemd: a reload succeeds" '^reloaded$' reload
expect "systemd: and has taken effect" '^hello$' in_shell 'curl -sS https://unlisted.example/'
echo 'broken = [' >>"$policy"
expect "systemd: the reload of a broken policy fails" 'Job for egressgate.service failed' reload
expect "systemd: and the old policy still serves" '^hello$' in_shell 'curl -sS https://example.com/'

as_user systemctl --user stop egressgate
expect "systemd: the gate stops cleanly" '^0$' as_user systemctl --user show --value --property ExecMainStatus egressgate
expect "systemd: report finds the decisions" '^2$' refusals_logged
expect "systemd: none depends on the journal" '^0$' sh -c 'journalctl --output cat | grep -c \"decision\"'
