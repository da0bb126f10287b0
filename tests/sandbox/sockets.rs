//! Unix sockets, and the other ways out that a network namespace leaves open.

use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::sandbox::fixture::{Fixture, python, succeeded};
use crate::support::{Origin, Outcome, Speaks};

fn listen(fixture: &Fixture, name: &str) -> UnixListener {
    let listener = UnixListener::bind(fixture.home.path(name)).unwrap();
    listener.set_nonblocking(true).unwrap();
    listener
}

#[track_caller]
fn assert_untouched(listener: &UnixListener) {
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn the_hosts_sockets_cannot_be_reached_under_any_name() {
    needs!("python3");
    let fixture = Fixture::new("");
    let stream = listen(&fixture, "host.sock");
    let datagram = UnixDatagram::bind(fixture.home.path("host.dgram")).unwrap();
    let name = fixture.home.root().to_str().unwrap();
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    fixture.python(
        "
os.symlink('host.sock', 'link')
refused(os.link, 'host.sock', 'hard')
refused(os.rename, 'host.sock', 'moved')
handle = os.open('host.sock', os.O_PATH)
for _ in range(2):
    for path in 'host.sock', os.path.abspath('host.sock'), 'link', f'/proc/self/fd/{handle}':
        assert refused(unix().connect, path) == 'ECONNREFUSED', path
    for sender in unix(socket.SOCK_DGRAM), unix(socket.SOCK_RAW), socket.socketpair(type=socket.SOCK_DGRAM)[0]:
        assert refused(sender.connect, 'host.dgram') == 'ECONNREFUSED'
        assert refused(sender.sendto, b'x', 'host.dgram') == 'ECONNREFUSED'
        assert refused(sender.sendmsg, [b'x'], [], 0, 'host.dgram') == 'ECONNREFUSED'
    assert refused(unix().connect, '\\0' + os.getcwd()) == 'ECONNREFUSED'
    add_thread()",
    );
    assert_untouched(&stream);
    datagram.set_nonblocking(true).unwrap();
    assert_eq!(
        datagram.recv(&mut [0]).unwrap_err().kind(),
        ErrorKind::WouldBlock
    );
}

#[test]
fn a_socket_that_the_host_binds_later_is_covered_and_one_outside_the_project_never_connects() {
    needs!("python3");
    let fixture = Fixture::new("sandbox.visible_paths = ['~/shown']").in_project();
    fixture.home.write(
        "project/probe.py",
        python("for path in sys.argv[1:]: refused(unix().connect, path)"),
    );
    fixture.host("mkdir shown project/deep");
    let early = listen(&fixture, "shown/early");
    let script = "pause; python3 probe.py ~/shown/early ~/shown/late ~/late
        while test -S late -o -S deep/relative; do sleep 0.01; done; test -e late && python3 probe.py late deep/relative";
    let mut run = fixture.start("out", script);
    let late = ["project/late", "shown/late", "late"].map(|name| listen(&fixture, name));
    let server = python(
        "server = unix(); os.chdir('project/deep'); server.bind('relative'); server.listen(); sys.stdin.read()",
    );
    let mut server = fixture
        .as_user("python3")
        .args(["-c", &server])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    crate::support::eventually("it is bound", || {
        fixture.home.path("project/deep/relative").exists()
    });
    assert!(run.resume().await_exit().success());
    server.wait().unwrap();
    late.iter().chain([&early]).for_each(assert_untouched);
}

#[test]
fn leftover_sockets_can_be_replaced_and_signals_disturb_no_call() {
    needs!("python3");
    let fixture = Fixture::new("");
    (0..1100).for_each(|number| drop(listen(&fixture, &format!("{number}.sock"))));
    fixture.python(
        "
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0002, 0.0002)
for number in range(1100):
    path = f'{number}.sock'
    os.unlink(path)
    with unix() as server, unix() as client:
        server.bind(path); server.listen(); client.connect(path)
        assert client.getpeername() == path
signal.setitimer(signal.ITIMER_REAL, 0)",
    );
}

#[test]
fn thousands_of_short_orphans_fit_under_a_low_process_limit() {
    needs!("bash");
    let script = "ulimit -u 256; for i in {1..2000}; do (: &); done; echo done";
    assert_eq!(
        succeeded(Fixture::new("").run(&[], &["bash", "-ec", script])),
        "done\n"
    );
}

#[test]
fn a_parent_that_holds_a_seccomp_listener_is_no_obstacle() {
    needs!("python3");
    let script = python(&format!(
        "
import subprocess
allow = (ctypes.c_uint64 * 1)(0x7fff0000 << 32 | 6)
program = (ctypes.c_uint64 * 2)(1, ctypes.addressof(allow))
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.syscall({}, 1, 8, program) > 0
subprocess.run(['egressgate', 'run', '--', 'echo', 'ran'], check=True)",
        libc::SYS_seccomp
    ));
    assert_eq!(
        succeeded(Outcome::of(
            Fixture::new("").as_user("python3").args(["-c", &script])
        )),
        "ran\n"
    );
}

#[test]
fn an_allowed_socket_outside_the_project_still_works_after_its_server_restarts() {
    needs!("python3");
    let fixture =
        Fixture::new("sandbox.allowed_unix_sockets = ['${XDG_RUNTIME_DIR}/agent']").in_project();
    let first = listen(&fixture, "run/agent");
    fixture.home.write(
        "project/call.py",
        python("unix().connect(os.environ['XDG_RUNTIME_DIR'] + '/agent')"),
    );
    let mut run = fixture.start(
        "out",
        "python3 call.py; pause; until python3 call.py 2>&-; do sleep 0.01; done",
    );
    first.accept().unwrap();
    drop(first);
    fixture.host("rm run/agent");
    let second = listen(&fixture, "run/agent");
    fixture.host("test -w run/agent");
    assert!(run.resume().await_exit().success());
    second.accept().unwrap();
}

#[test]
fn an_allowed_socket_works_and_its_name_cannot_be_lent_to_another() {
    needs!("python3");
    let fixture =
        Fixture::new("sandbox.allowed_unix_sockets = ['agent.sock', '$UNSET/other.sock']");
    let (agent, other) = (
        listen(&fixture, "agent.sock"),
        listen(&fixture, "other.sock"),
    );
    fixture.python(
        "
client = unix(); client.connect('agent.sock'); client.sendall(b'hi')
refused(os.rename, 'other.sock', 'agent.sock')
assert refused(unix().connect, 'other.sock') == 'ECONNREFUSED'",
    );
    let mut said = String::new();
    agent.accept().unwrap().0.read_to_string(&mut said).unwrap();
    assert_eq!(said, "hi");
    assert_untouched(&other);
}

#[test]
fn an_allowed_socket_may_not_be_in_the_state_folder() {
    needs!("python3");
    let fixture = Fixture::new("sandbox.allowed_unix_sockets = ['.gnupg/agent', 'link']");
    fixture.host("mkdir -p .gnupg state/egressgate; ln -s state/egressgate/control link");
    let (agent, control) = (
        listen(&fixture, ".gnupg/agent"),
        listen(&fixture, "state/egressgate/control"),
    );
    fixture.python("unix().connect('.gnupg/agent'); refused(unix().connect, 'link')");
    assert!(agent.accept().is_ok());
    assert_untouched(&control);
}

const OWN_SOCKETS: &str = "
def check(path):
    server = unix(); server.bind(path); server.listen()
    client = unix(); client.connect(path)
    peer = server.accept()[0]
    assert client.getpeername() == server.getsockname()
    reader, writer = os.pipe()
    socket.send_fds(client, [b'a', b'b'], [writer])
    data, fds, _, _ = socket.recv_fds(peer, 9, 1)
    os.write(fds[0], data)
    assert os.read(reader, 9) == b'ab'

    large, got = os.urandom(3_000_000), []
    def drain():
        got.append(peer.makefile('rb').read())
    thread = threading.Thread(target=drain); thread.start()
    assert client.sendmsg([large[:7], large[7:]]) == len(large)
    client.close(); thread.join()
    assert got == [large]
    server.close()
    assert refused(unix().connect, path) == 'ECONNREFUSED'
    assert refused(peer.sendmsg, [b'x']) == 'EPIPE'

    inbox, sender = unix(socket.SOCK_DGRAM), unix(socket.SOCK_DGRAM)
    inbox.bind(path + '.in'); sender.bind(path + '.out')
    sender.sendto(b'one', path + '.in'); sender.sendmsg([b'two'], [], 0, path + '.in')
    assert inbox.recvfrom(9) == (b'one', sender.getsockname()) and inbox.recv(9) == b'two'

folder = os.open('.', os.O_PATH)
for number, start in enumerate(['', os.getcwd() + '/', '\\0', f'/proc/self/fd/{folder}/']):
    check(f'{start}{sys.argv[-1]}{number}')
assert refused(unix().connect, 'absent') == 'ENOENT'
";

#[test]
fn the_workloads_own_sockets_work() {
    needs!("python3", "bwrap");
    let (fixture, script) = (Fixture::new(""), python(OWN_SOCKETS));
    succeeded(fixture.run(&[], &["python3", "-c", &script, "plain"]));
    let nested = [
        "bwrap",
        "--unshare-all",
        "--dev-bind",
        "/",
        "/",
        "--tmpfs",
        "/var/tmp",
        "--chdir",
        "/var/tmp",
        "--proc",
        "/proc",
    ];
    succeeded(fixture.run(
        &[],
        &[&nested[..], &["python3", "-c", &script, "nested"]].concat(),
    ));
}

#[test]
fn signals_neither_repeat_nor_lose_a_send() {
    needs!("python3");
    let script = python(
        "
near, far = socket.socketpair()
got = []
thread = threading.Thread(target=lambda: got.append(far.makefile('rb').read())); thread.start()
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
pieces = [b'%d,' % number for number in range(3000)]
for piece in pieces:
    near.sendmsg([piece])
signal.setitimer(signal.ITIMER_REAL, 0)
near.close(); thread.join()
assert got == [b''.join(pieces)], (len(got[0]), len(b''.join(pieces)))",
    );
    let fixture = Fixture::new("");
    succeeded(fixture.run(&[], &["python3", "-c", &script]));
}

#[test]
fn a_send_that_waits_can_be_interrupted() {
    needs!("python3");
    let script = "
add_thread()
near, far = socket.socketpair()
signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
signal.setitimer(signal.ITIMER_REAL, 0.1)
print('sending', flush=True)
while True:
    near.sendmsg([bytes(100_000)])";
    assert_eq!(Fixture::new("").python(script), "sending\n");
}

#[test]
fn no_descriptor_is_inherited_but_the_standard_streams() {
    needs!();
    let fixture = Fixture::new("");
    assert_eq!(
        fixture.host("egressgate run -- ls /proc/self/fd 7<. 8>file"),
        "0\n1\n2\n3\n"
    );
    assert_eq!(
        fixture.host("egressgate run -- echo ran <. || echo $?"),
        "125\n"
    );
}

#[test]
fn a_standard_stream_that_is_a_socket_and_could_be_aimed_elsewhere_is_refused() {
    needs!("python3");
    let (origin, fixture) = (Origin::start(Speaks::Plain), Fixture::new(""));
    let script = format!(
        "
socket.socket(fileno=0).connect(('127.0.0.1', {}))",
        origin.port
    );
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    let mut command = fixture.command(&[], &["python3", "-c", &python(&script)]);
    let outcome = Outcome::of(command.stdin(OwnedFd::from(socket)));
    assert!(
        outcome.code == Some(125) && outcome.stderr.contains("is a socket"),
        "{outcome:?}"
    );
    origin.assert_untouched();
}

#[test]
fn vsock_io_uring_and_keyrings_do_not_exist() {
    needs!("python3");
    let script = format!(
        "
refused(socket.socket, socket.AF_VSOCK)
for call in {:?}:
    assert libc.syscall(call, 0, 0, 0) == -1 and ctypes.get_errno() == errno.ENOSYS, call",
        [
            libc::SYS_io_uring_setup,
            libc::SYS_keyctl,
            libc::SYS_request_key
        ]
    );
    Fixture::new("").python(&script);
}
