//! Unix sockets, and the other ways out that a network namespace leaves open.

use std::io::{ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use crate::sandbox::fixture::{Fixture, disable_call, python, succeeded};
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
os.link('host.sock', 'hard')
own = unix(); own.bind('own'); own.listen()
os.link('host.sock', 'swap'); os.rename('swap', 'own')
handle = os.open('host.sock', os.O_PATH)
for _ in range(2):
    for path in 'host.sock', os.path.abspath('host.sock'), 'link', 'hard', 'own', f'/proc/self/fd/{handle}':
        assert refused(unix().connect, path) == 'EACCES', path
    for sender in unix(socket.SOCK_DGRAM), unix(socket.SOCK_RAW), socket.socketpair(type=socket.SOCK_DGRAM)[0]:
        assert refused(sender.connect, 'host.dgram') == 'EACCES'
        assert refused(sender.sendto, b'x', 'host.dgram') == 'EACCES'
        assert refused(sender.sendmsg, [b'x'], [], 0, 'host.dgram') == 'EACCES'
    assert refused(unix().connect, '\\0' + os.environ['HOME']) == 'ECONNREFUSED'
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
fn a_socket_bound_after_the_start_is_out_of_reach() {
    needs!("python3");
    let fixture = Fixture::new("");
    fixture.home.write(
        "probe.py",
        python("print(refused(unix().connect, 'late.sock'))"),
    );
    let mut run = fixture.start("out", "pause; python3 probe.py");
    let late = listen(&fixture, "late.sock");
    fixture.host("test -w late.sock");
    assert!(run.resume().await_exit().success());
    assert!(run.output().contains("EACCES"));
    assert_untouched(&late);
}

#[test]
fn swapping_the_descriptor_during_a_call_reaches_nothing() {
    needs!("python3");
    let fixture = Fixture::new("");
    let host = listen(&fixture, "host.sock");
    fixture.python(
        "
tcp, local = socket.socket(), unix()
slot = os.dup(tcp.fileno())
def swap():
    while True:
        libc.dup2(local.fileno(), slot); libc.dup2(tcp.fileno(), slot)
threading.Thread(target=swap, daemon=True).start()
address = socket.AF_UNIX.to_bytes(2, sys.byteorder) + b'host.sock'
assert all(libc.connect(slot, address, len(address)) == -1 for _ in range(1000))",
    );
    assert_untouched(&host);
}

#[test]
fn an_allowed_socket_works_and_its_name_cannot_be_lent_to_another() {
    needs!("python3");
    let fixture =
        Fixture::new("sandbox.allowed_unix_sockets = ['${HOME}/agent.sock', '$UNSET/other.sock']");
    let (agent, other) = (
        listen(&fixture, "agent.sock"),
        listen(&fixture, "other.sock"),
    );
    fixture.python(
        "
client = unix(); client.connect('agent.sock'); client.sendall(b'hi')
refused(os.rename, 'other.sock', 'agent.sock')
assert refused(unix().connect, 'other.sock') == 'EACCES'",
    );
    let mut said = String::new();
    agent.accept().unwrap().0.read_to_string(&mut said).unwrap();
    assert_eq!(said, "hi");
    assert_untouched(&other);
}

#[test]
fn an_allowed_socket_may_be_in_a_credential_store_but_not_in_the_state_folder() {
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
        "/mnt",
        "--chdir",
        "/mnt",
        "--proc",
        "/proc",
    ];
    succeeded(fixture.run(
        &[],
        &[&nested[..], &["python3", "-c", &script, "nested"]].concat(),
    ));
}

#[test]
fn signals_neither_repeat_nor_lose_a_send_on_any_kernel() {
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
    // Linux 5.15 lacks this flag, and the means to name a thread.
    let mut command = fixture.command(&[], &["python3", "-c", &script]);
    let (flag, thread) = (
        libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
        libc::O_EXCL as u64,
    );
    disable_call(
        &mut command,
        libc::SYS_seccomp,
        (1, flag, flag),
        libc::EINVAL,
    );
    disable_call(
        &mut command,
        libc::SYS_pidfd_open,
        (1, thread, thread),
        libc::EINVAL,
    );
    succeeded(Outcome::of(&mut command));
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
fn a_standard_stream_that_is_a_socket_cannot_be_aimed_elsewhere() {
    needs!("python3");
    let (origin, fixture) = (Origin::start(Speaks::Plain), Fixture::new(""));
    let script = format!(
        "
inherited, address = socket.socket(fileno=0), ('127.0.0.1', {})
assert refused(inherited.connect, address) == 'EACCES'
assert refused(inherited.sendto, b'x', socket.MSG_FASTOPEN, address) == 'EACCES'",
        origin.port
    );
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    let mut command = fixture.command(&[], &["python3", "-c", &python(&script)]);
    succeeded(Outcome::of(command.stdin(OwnedFd::from(socket))));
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
