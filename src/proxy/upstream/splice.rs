//! Moving a tunnel's bytes inside the kernel.

use std::io;
use std::time::Duration;

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::ByteCounter;

const PIPE_SIZE: usize = 1 << 20;
/// Linux shrinks every new pipe of a user whose pipes hold over 64 MiB, so the gate takes a quarter.
static PIPES: Semaphore = Semaphore::const_new(16);
const IDLE: Duration = Duration::from_millis(200);

/// Relays until `from` pauses or ends. It returns at once if no pipe can be had.
pub(super) async fn while_flowing(
    from: &TcpStream,
    to: &TcpStream,
    counter: &ByteCounter,
) -> io::Result<()> {
    let Ok(_place) = PIPES.try_acquire() else {
        return Ok(());
    };
    let Ok((outlet, inlet)) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else {
        return Ok(());
    };
    let _ = fcntl_setpipe_size(&inlet, PIPE_SIZE);
    let flags = SpliceFlags::MOVE | SpliceFlags::NONBLOCK;
    loop {
        let fill = from.async_io(Interest::READABLE, || {
            Ok(splice(from, None, &inlet, None, PIPE_SIZE, flags)?)
        });
        let mut held = match tokio::time::timeout(IDLE, fill).await {
            Ok(Ok(0)) | Err(_) => return Ok(()),
            Ok(filled) => filled?,
        };
        while held > 0 {
            let sent = to
                .async_io(Interest::WRITABLE, || {
                    Ok(splice(&outlet, None, to, None, held, flags)?)
                })
                .await?;
            counter.add(sent);
            held -= sent;
        }
    }
}
