//! The two kinds of socket: TCP, and on Unix one that has a path.

use std::io;
use std::path::Path;
#[cfg(unix)]
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
#[cfg(unix)]
use tokio::net::{UnixListener, UnixStream};

use super::hang_up::hang_up;

/// With this, hyper is compiled once for all sockets, with TLS and without.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub enum Listener {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(UnixListener, PathBuf),
}

pub enum Socket {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(UnixStream),
}

impl Listener {
    /// Takes the place of a socket that a server left behind, but of nothing else.
    #[cfg(unix)]
    pub async fn at_path(path: &Path) -> io::Result<Self> {
        use std::os::unix::fs::FileTypeExt;

        if path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket())
            && UnixStream::connect(path)
                .await
                .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        {
            std::fs::remove_file(path)?;
        }
        Ok(Self::Unix(UnixListener::bind(path)?, path.into()))
    }

    #[cfg(not(unix))]
    pub async fn at_path(_: &Path) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub async fn accept(&self) -> io::Result<Socket> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                _ = stream.set_nodelay(true);
                Ok(Socket::Tcp(stream))
            }
            #[cfg(unix)]
            Self::Unix(listener, _) => Ok(Socket::Unix(listener.accept().await?.0)),
        }
    }
}

#[cfg(unix)]
impl Drop for Listener {
    fn drop(&mut self) {
        if let Self::Unix(_, path) = self {
            _ = std::fs::remove_file(path);
        }
    }
}

impl Socket {
    pub fn io(&mut self) -> &mut dyn Io {
        match self {
            Self::Tcp(stream) => stream,
            #[cfg(unix)]
            Self::Unix(stream) => stream,
        }
    }

    /// Unless the client has abandoned the connection, it loses nothing that has been written.
    pub async fn close(self, is_abandoned: bool, last_answer: Option<Instant>, patience: Duration) {
        match self {
            Self::Tcp(mut stream) => {
                if is_abandoned || hang_up(&mut stream, last_answer, patience).await.is_err() {
                    // A reset frees what the system still holds for this client.
                    _ = stream.set_zero_linger();
                }
            }
            // What is written to it is with the client already.
            #[cfg(unix)]
            Self::Unix(_) => {}
        }
    }
}
