//! Ends a connection without losing what has been written to it.
//!
//! The system holds up to megabytes that the client has not yet taken. It throws them away if the client sends
//! anything to a closed socket, as a gRPC client does while it reads, or if the server's container ends.

use std::io;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{FAREWELL, TICK};

/// Returns once the client has hung up too, or has taken everything and fallen silent. Fails if it takes nothing
/// for as long as `patience`.
pub async fn hang_up(
    stream: &mut TcpStream,
    last_answer: Option<Instant>,
    patience: Duration,
) -> io::Result<()> {
    stream.shutdown().await?;
    let (mut untaken, mut last_taken, mut last_sign) = (untaken_bytes(stream), Instant::now(), last_answer);
    let (mut has_hung_up, mut discarded) = (false, vec![0; 16 << 10]);
    loop {
        // The end of the stream counts as one byte.
        let has_all = untaken <= 1;
        let is_silent = has_hung_up || last_sign.is_none_or(|sign| sign.elapsed() >= FAREWELL);
        match last_taken.elapsed() >= patience {
            is_late if has_all && (is_silent || is_late) => return Ok(()),
            true => return Err(io::ErrorKind::TimedOut.into()),
            false => {}
        }
        if has_hung_up {
            // A client may close its own direction and go on reading.
            tokio::time::sleep(TICK).await;
            stream.take_error()?.map_or(Ok(()), Err)?;
        } else if let Ok(count) = timeout(TICK, stream.read(&mut discarded)).await {
            (has_hung_up, last_sign) = (count? == 0, Some(Instant::now()));
        }
        let left = untaken_bytes(stream);
        if left < untaken && !has_all {
            (untaken, last_taken, last_sign) = (left, Instant::now(), Some(Instant::now()));
        }
    }
}

/// What has been written and not yet acknowledged.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn untaken_bytes(stream: &TcpStream) -> usize {
    use std::os::fd::AsRawFd;

    let mut bytes: libc::c_int = 0;
    // SAFETY: the socket is open while it is borrowed, and this request writes one `int` or nothing.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes as usize
}

#[cfg(not(target_os = "linux"))]
fn untaken_bytes(_: &TcpStream) -> usize {
    0
}
