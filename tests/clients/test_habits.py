"""Habits of real clients that have broken other proxies."""

import re
import socket
import subprocess
from pathlib import Path

import pytest

from jobs import JOBS, NODE_FETCH, NPM_INSTALL, download
from rig.content import BLOB, DEBS, GREETING, NPM_CROWD, write
from rig.gate import Gate, Run, Serve
from rig.network import WEB, wait_until
from rig.site import Site
from rig.web import GIT_SECRET, MEBIBYTE

HELLO = f"https://{WEB}/hello.txt"


def test_strict_verification_accepts_the_gates_certificate(gate: Gate) -> None:
    gate.start(WEB)
    program = f"""import ssl, urllib.request
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("{HELLO}", context=context).read().decode())"""
    assert GREETING in gate.sh(f"python -c '{program}'", private_tools=True).output()


@pytest.mark.parametrize("client", ["curl", "git", "requests", "java"])
def test_a_tunnelled_host_verifies_with_the_gates_variables(gate: Gate, site: Site, client: str) -> None:
    job = JOBS[client](site, gate)
    gate.start(WEB, tunnels=(f"{WEB}:443",))
    assert job.prints in job.attempt(gate).output()
    protocols = {record["protocol"] for record in gate.decisions(WEB)}
    assert protocols - {"http"} == {"tunnel"}


def test_the_bundle_holds_the_systems_roots(gate: Gate) -> None:
    def certificates(pem: str) -> set[str]:
        return set(re.findall("BEGINCERTIFICATE-+([^-]+)", "".join(pem.split())))

    gate.start()
    system = certificates(Path("/etc/ssl/certs/ca-certificates.crt").read_text())
    assert system
    assert system < certificates(gate.sh('cat "$SSL_CERT_FILE"').output())


def test_node_is_given_the_systems_roots_only_when_a_host_is_tunnelled(run: Run) -> None:
    script = 'grep -c BEGIN "$npm_config_cafile"'
    run.start(WEB)
    assert run.sh(script).output() == "1\n"
    run.config.write_text(f'network.tunnel_domains = ["{WEB}"]')
    assert int(run.sh(script).output()) > 1


@pytest.mark.parametrize("client", ["curl", "wget", "node", "java"])
def test_a_client_that_ignores_the_proxy_is_captured(run: Run, site: Site, client: str) -> None:
    job = download(f"node {NODE_FETCH}") if client == "node" else JOBS[client](site, run)
    # Node has its roots built in, so it alone needs a variable.
    kept = 'NODE_EXTRA_CA_CERTS="$NODE_EXTRA_CA_CERTS"' if client == "node" else ""
    write(run.work / "job.sh", job.script)
    run.start(WEB)
    assert job.prints in run.sh(f'env -i PATH="$PATH" {kept} sh -e job.sh').output()
    assert {record["ingress"] for record in run.decisions(WEB)} == {"capture"}


def push(gate: Gate, site: Site, repository: str) -> tuple[Path, str]:
    """Starts a gate whose credential covers `acme` only. Gives the remote and a script."""
    remote = site.web.root / "git" / repository / f"{type(gate).__name__}.git"
    subprocess.run(["git", "clone", "-q", "--bare", site.web.root / "git/project.git", remote], check=True)
    gate.secrets["GIT_TOKEN"] = GIT_SECRET
    policy = f"""
        [credentials.git]
        env = "GIT_TOKEN"
        hosts = ["{WEB}"]
        hooks = ["acme-only"]
        [hooks.acme-only]
        paths = ["/git/acme/**"]
    """
    gate.start(WEB, more=policy)
    write(gate.work / "blob", BLOB)
    return (
        remote,
        f"""
        echo "$GIT_TOKEN" >token
        git clone -q "https://agent:$GIT_TOKEN@{WEB}/{remote.relative_to(site.web.root)}" clone
        cd clone; cp ../blob .; git add blob
        git -c user.name=Test -c user.email=test@example.com commit -qm 'Add a blob'
        git push -q
    """,
    )


def test_git_pushes_a_chunked_pack_with_the_alias_as_password(gate: Gate, site: Site) -> None:
    remote, script = push(gate, site, "acme")
    gate.sh(script).output()
    assert subprocess.check_output(["git", "-C", remote, "show", "main:blob"]) == BLOB
    assert site.web.seen[-1].headers["Transfer-Encoding"] == "chunked"
    assert gate.decisions(WEB)[-1]["credentials"] == ["git"]
    assert GIT_SECRET not in (gate.work / "token").read_text() + gate.log.read_text()


def test_git_shows_why_a_hook_refused_its_push(gate: Gate, site: Site) -> None:
    _, script = push(gate, site, "stranger")
    outcome = gate.sh(script)
    assert outcome.status != 0
    assert re.search("remote: .*policy", outcome.stderr), outcome.stderr
    assert "hook_denied" in gate.reasons(WEB)
    assert not any("Authorization" in request.headers for request in site.web.seen)


def test_npms_scoped_path_is_forwarded_byte_for_byte(serve: Serve, site: Site) -> None:
    serve.start(WEB)
    JOBS["npm"](site, serve).attempt(serve).output()
    assert "/npm/@scope%2fname" in site.web.targets()


def test_npm_is_served_on_hundreds_of_connections(gate: Gate) -> None:
    gate.start(WEB)
    write(gate.work / "package.json", "{}")
    # Without retries, one dropped connection fails the install.
    gate.sh(f"{NPM_INSTALL} --maxsockets 300 {' '.join(NPM_CROWD)}").output()
    assert len(list(gate.work.glob("node_modules/*/README"))) == len(NPM_CROWD)
    assert len({record["client"] for record in gate.decisions(WEB)}) >= 100


def test_apt_works_as_root_inside_run(run: Run, site: Site) -> None:
    """Root's apt would switch to a user that the sandbox does not have."""
    job = JOBS["apt_https"](site, run)
    run.start(WEB)
    assert job.prints in run.sh(job.script, private_tools=True).output()


def test_each_of_apts_pipelined_requests_is_checked(gate: Gate, site: Site) -> None:
    job = JOBS["apt_http"](site, gate)
    with (gate.work / "apt.conf").open("a") as config:
        config.write('Acquire::http::Pipeline-Depth "10";\n')
    banned = f"{DEBS[4]}_1_all.deb"
    rule = f'[[rules]]\nhosts = ["{WEB}"]\npaths = ["/debian/**/{banned}"]\naction = "deny"'
    gate.start(WEB, more=rule)

    outcome = job.attempt(gate)

    assert outcome.status != 0
    assert re.search(f"{banned} +403", outcome.stderr), outcome.stderr
    # apt checks each file's hash, so these were answered in order.
    fetched = {deb.name for deb in gate.work.glob("*.deb")}
    assert fetched == {f"{name}_1_all.deb" for name in DEBS} - {banned}
    assert not any(banned in target for target in site.web.targets())


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_an_origin_that_dies_in_mid_body_is_an_error(serve: Serve, version: str) -> None:
    serve.start(WEB)
    assert serve.sh(f"curl -sS --http{version} https://{WEB}/dies").status != 0
    wait_until(lambda: serve.records("done"), "the record")
    assert serve.records("done")[0]["error"]


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_each_server_sent_event_arrives_before_the_next_is_sent(serve: Serve, version: str) -> None:
    serve.start(WEB)
    script = f"""
        curl -fsSN --http{version} https://{WEB}/events | while read -r _ number && read -r _; do
            curl -fsS -o /dev/null {HELLO}?$number; printf $number
        done
    """
    assert serve.sh(script).output() == "012"


def test_curl_is_inspected_over_socks(serve: Serve) -> None:
    serve.start(WEB)
    curl = f"curl -fsS --proxy socks5h://{serve.address}"
    assert serve.sh(f"{curl} {HELLO}").output() == GREETING
    assert serve.decisions(WEB)[0]["path"] == "/hello.txt"
    assert "403" in serve.sh(f"{curl} https://other.example.com").stderr


def test_gibibytes_stream_in_constant_memory(serve: Serve, site: Site) -> None:
    """Each way is over 4 GiB, so that no length fits 32 bits."""
    mebibytes = 4100
    length = mebibytes * MEBIBYTE
    serve.start(WEB)
    with (serve.work / "sparse").open("wb") as sparse:
        sparse.truncate(length)
    url = f"https://{WEB}/zeros/{mebibytes}"

    assert f"content-length: {length}" in serve.sh(f"curl -fsSI {url}").output().lower()
    sizes = "'%{size_download} %header{content-length}'"
    script = f"curl -fsS --http1.1 -o /dev/null -w {sizes} {url}"
    assert serve.sh(script).output() == f"{length} {length}"
    assert serve.sh(f"curl -fsS --http1.1 -T sparse {url}").output().split()[0] == str(length)
    assert site.web.seen[-1].headers["Content-Length"] == str(length)

    assert serve.process
    status = Path(f"/proc/{serve.process.pid}/status").read_text()
    peak_kibibytes = int(status.split("VmHWM:")[1].split()[0])
    assert peak_kibibytes < 128 * 1024


def test_a_server_inside_run_is_reached_and_not_logged(run: Run) -> None:
    run.start()
    with socket.create_server(("127.0.0.1", 0)) as outside:
        # The same port is taken outside, which must not matter.
        port = outside.getsockname()[1]
        program = f"""
            http.createServer((_, response) => response.end("inside")).listen({port}, "127.0.0.1",
                () => child_process.spawn("curl", ["-fsS", "http://localhost:{port}"],
                    {{stdio: "inherit"}}).on("exit", process.exit));
        """
        assert run.sh(f"node -e '{program}'").output() == "inside"
    assert run.records("decision") == []
