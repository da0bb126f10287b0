"""Each client's real job: a script, and what it prints when the job is done."""

import getpass
import hashlib
import shutil
from collections.abc import Callable
from dataclasses import dataclass

from rig.content import BLOB, CRATES, DEBS, GREETING, write
from rig.gate import BINARY, TOOLCHAIN, TOOLS, Gate, Outcome, Serve
from rig.network import GRPC, NGHTTPD, SSH, WEB, WEBSOCKET
from rig.site import Site

BLOB_DIGEST = hashlib.sha256(BLOB).hexdigest()
NPM_INSTALL = f"npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 --registry https://{WEB}/npm"
NODE_FETCH = """--input-type=module -e '
    const response = await fetch(process.argv[1]);
    if (!response.ok) throw new Error(`status ${response.status}`);
    process.stdout.write(Buffer.from(await response.arrayBuffer()));
'"""


@dataclass
class Job:
    script: str
    prints: str
    # What the client itself says when it is refused.
    refusal: str = "403"
    host: str = WEB
    port: int | None = None
    private_tools: bool = False

    @property
    def entry(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host

    @property
    def tunnels(self) -> tuple[str, ...]:
        return (self.entry,) if self.port else ()

    def attempt(self, gate: Gate) -> Outcome:
        return gate.sh(self.script, private_tools=self.private_tools)


Recipe = Callable[[Site, Gate], Job]
JOBS: dict[str, Recipe] = {}


def job(recipe: Recipe) -> Recipe:
    JOBS[recipe.__name__] = recipe
    return recipe


def download(command: str, *, private_tools: bool = False) -> Job:
    """`command` prints the body of the URL that is added to it."""
    script = f"""
        {command} https://{WEB}/blob >secure
        {command} http://{WEB}/blob >plain
        cmp secure plain
        sha256sum secure
    """
    return Job(script, BLOB_DIGEST, private_tools=private_tools)


@job
def curl(site: Site, gate: Gate) -> Job:
    return download("curl -fsS")


@job
def wget(site: Site, gate: Gate) -> Job:
    return download("wget -nv -O-")


@job
def git(site: Site, gate: Gate) -> Job:
    return Job(f"git clone -q https://{WEB}/git/project.git; cat project/README", GREETING)


@job
def git_ssh(site: Site, gate: Gate) -> Job:
    for name in ["client", "known_hosts"]:
        shutil.copy(site.ssh_keys / name, gate.work)
    config = "BatchMode yes\nIdentityFile client\nUserKnownHostsFile known_hosts\n"
    if isinstance(gate, Serve):
        config += f"ProxyCommand {BINARY} connect %h %p\n"
    write(gate.work / "ssh_config", config)
    url = f"{getpass.getuser()}@{SSH}:{site.web.root}/git/project.git"
    script = f"GIT_SSH_COMMAND='ssh -F ssh_config' git clone -q {url}; cat project/README"
    return Job(script, GREETING, refusal="Could not read from remote", host=SSH, port=22)


@job
def npm(site: Site, gate: Gate) -> Job:
    write(gate.work / "package.json", "{}")
    return Job(f"{NPM_INSTALL} @scope/name; cat node_modules/@scope/name/README", GREETING)


def node_install(gate: Gate, command: str) -> Job:
    write(gate.work / "package.json", "{}")
    script = f"""
        export PATH={TOOLS}/node24/bin:{TOOLS}/clients-node/node_modules/.bin:$PATH
        {command} @scope/name; cat node_modules/@scope/name/README
    """
    return Job(script, GREETING, private_tools=True)


@job
def pnpm(site: Site, gate: Gate) -> Job:
    return node_install(gate, f"pnpm add --config.update-notifier=false --registry https://{WEB}/npm/")


@job
def yarn(site: Site, gate: Gate) -> Job:
    settings = f"npmRegistryServer: https://{WEB}/npm\nnodeLinker: node-modules\nenableTelemetry: false\n"
    write(gate.work / ".yarnrc.yml", settings)
    return node_install(gate, "yarn add")


@job
def node_fetch(site: Site, gate: Gate) -> Job:
    return download(f"{TOOLS}/node24/bin/node {NODE_FETCH}", private_tools=True)


def install_wheel(command: str) -> Job:
    script = f"{command} --index-url https://{WEB}/simple --target . sample; sha256sum sample.bin"
    return Job(script, BLOB_DIGEST, private_tools=True)


@job
def pip(site: Site, gate: Gate) -> Job:
    # Without -vv, pip reports a refused index as a package that does not exist.
    return install_wheel("pip install -vv --disable-pip-version-check")


@job
def uv(site: Site, gate: Gate) -> Job:
    return install_wheel("uv pip install --no-python-downloads")


def python_download(library: str) -> Job:
    program = f"""import sys, {library}
response = {library}.get(sys.argv[1], timeout=60)
response.raise_for_status()
sys.stdout.buffer.write(response.content)"""
    return download(f"python -c '{program}'", private_tools=True)


@job
def requests(site: Site, gate: Gate) -> Job:
    return python_download("requests")


@job
def httpx(site: Site, gate: Gate) -> Job:
    return python_download("httpx")


@job
def cargo(site: Site, gate: Gate) -> Job:
    wanted = "".join(f'{name} = {{ version = "1", registry = "local" }}\n' for name in CRATES)
    write(gate.work / "src/lib.rs", "")
    write(gate.work / "Cargo.toml", f'package.name = "app"\n[dependencies]\n{wanted}')
    script = f"""
        export PATH={TOOLCHAIN}/bin:$PATH
        CARGO_REGISTRIES_LOCAL_INDEX=sparse+https://{NGHTTPD}/cargo/ cargo fetch
        cd ~/.cargo/registry/cache/*; echo *
    """
    fetched = " ".join(f"{name}-1.0.0.crate" for name in CRATES)
    return Job(script, fetched, host=NGHTTPD, private_tools=True)


@job
def go(site: Site, gate: Gate) -> Job:
    return download(f"{site.programs}/fetch-go")


@job
def java(site: Site, gate: Gate) -> Job:
    return download(f"java -XX:TieredStopAtLevel=1 -cp {site.programs} Fetch")


def apt_download(site: Site, gate: Gate, scheme: str) -> Job:
    """Keeps apt to folders of the test's, and leaves its network settings as they are."""
    write(gate.work / "sources.list", f"deb [trusted=yes] {scheme}://{WEB}/debian ./\n")
    write(gate.work / "status", "")
    for folder in ["cache", "none"]:
        (gate.work / folder).mkdir()
    # Started by root, apt fetches as the user _apt, but only into a folder which that user can reach.
    lists = f"/var/tmp/{site.programs.parent.name}-{gate.work.parent.name}"
    settings = {
        "Dir::Etc::SourceList": gate.work / "sources.list",
        "Dir::Etc::SourceParts": gate.work / "none",
        "Dir::State::Lists": lists,
        "Dir::State::status": gate.work / "status",
        "Dir::Cache": gate.work / "cache",
    }
    config = "".join(f'{key} "{path}";\n' for key, path in settings.items())
    config += "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
    config += 'Acquire::Retries "0";\n'
    write(gate.work / "apt.conf", config)
    script = f"""
        mkdir -m 777 {lists}; trap "rm -r {lists}" EXIT
        apt-get -c apt.conf update --error-on=any
        apt-get -c apt.conf download {" ".join(DEBS)}
        echo *.deb
    """
    return Job(script, " ".join(f"{name}_1_all.deb" for name in DEBS))


@job
def apt_http(site: Site, gate: Gate) -> Job:
    return apt_download(site, gate, "http")


@job
def apt_https(site: Site, gate: Gate) -> Job:
    return apt_download(site, gate, "https")


@job
def grpc(site: Site, gate: Gate) -> Job:
    script = f"python {site.programs}/grpc_client.py {GRPC}"
    return Job(script, "every call behaved", "PERMISSION_DENIED", GRPC, private_tools=True)


@job
def websockets(site: Site, gate: Gate) -> Job:
    script = f"python {site.programs}/websocket_client.py wss://{WEBSOCKET} ws://{WEBSOCKET}"
    return Job(script, "every frame behaved\n" * 2, host=WEBSOCKET, private_tools=True)


@job
def chromium(site: Site, gate: Gate) -> Job:
    # Chromium reads no CA variable and not the system's store: this is the step in docs/clients.md.
    script = f"""
        export HOME=$(mktemp -d -p "$PWD")
        mkdir -p ~/.pki/nssdb
        certutil -d ~/.pki/nssdb -A -n egressgate -t C,, -i "$SSL_CERT_FILE"
        [ "$(id -u)" != 0 ] || as_root=--no-sandbox
        chromium $as_root --headless --disable-gpu --no-first-run --disable-background-networking \\
            --disable-component-update --disable-sync --user-data-dir=profile \\
            --dump-dom https://{WEB}/page.html >page
        cat page
        grep -q image:7 page
    """
    return Job(script, "posted:5", refusal="policy")
