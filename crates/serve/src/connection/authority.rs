//! Lets gRPC's own clients in through a Unix socket.
//!
//! They name the socket's path as the request's `:authority`, with `%2F` for each slash, and hyper refuses a host with a
//! `%` in it. They write that header as plain text, so the sign can be changed on its way in. Nothing reads the name.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::socket::Io;

// Of HTTP/2 and HPACK, from RFC 9113 and RFC 7541.
const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
/// With its length before it.
const NAME: &[u8] = b"\x0a:authority";
/// A length from this on goes into a second byte, which is enough for any socket's path.
const LONG: u8 = 0x7f;

pub struct PlainAuthority<'a> {
    io: &'a mut dyn Io,
    frames: Frames,
}

struct Frames {
    /// As much of the next frame's head as has come.
    head: Vec<u8>,
    /// What is left of the present frame.
    left: usize,
    has_headers: bool,
    field: Field,
}

#[derive(Clone, Copy)]
enum Field {
    /// So many bytes of [`NAME`] have just passed.
    Name(usize),
    Length,
    LongLength,
    /// So many bytes are left.
    Value(usize),
}

impl Field {
    fn after(self, byte: u8) -> Self {
        match self {
            Self::Name(seen) if byte != NAME[seen] => Self::Name(usize::from(byte == NAME[0])),
            Self::Name(seen) if seen + 1 < NAME.len() => Self::Name(seen + 1),
            Self::Name(_) => Self::Length,
            Self::Length if byte == LONG => Self::LongLength,
            Self::Length if (1..LONG).contains(&byte) => Self::Value(byte.into()),
            Self::LongLength if byte <= LONG => Self::Value(usize::from(LONG + byte)),
            Self::Value(left @ 2..) => Self::Value(left - 1),
            _ => Self::Name(0),
        }
    }
}

impl Frames {
    fn new() -> Self {
        Self { head: Vec::new(), left: PREFACE_BYTES, has_headers: false, field: Field::Name(0) }
    }

    fn mend(&mut self, mut bytes: &mut [u8]) {
        while !bytes.is_empty() {
            if self.left == 0 {
                self.head.extend(bytes.split_off_first_mut().copied());
                if let &[high, middle, low, kind, ..] = &self.head[..]
                    && self.head.len() == FRAME_HEAD_BYTES
                {
                    self.left = u32::from_be_bytes([0, high, middle, low]) as usize;
                    self.has_headers = matches!(kind, HEADERS | CONTINUATION);
                    self.head.clear();
                }
                continue;
            }
            let (payload, rest) = bytes.split_at_mut(self.left.min(bytes.len()));
            (self.left, bytes) = (self.left - payload.len(), rest);
            if self.has_headers {
                for byte in payload {
                    if matches!(self.field, Field::Value(_)) && *byte == b'%' {
                        *byte = b'-';
                    }
                    self.field = self.field.after(*byte);
                }
            }
        }
    }
}

impl<'a> PlainAuthority<'a> {
    pub fn new(io: &'a mut dyn Io) -> Self {
        Self { io, frames: Frames::new() }
    }
}

impl AsyncRead for PlainAuthority<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut *self.io).poll_read(context, buffer))?;
        self.frames.mend(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for PlainAuthority<'_> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.io).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.io).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, 0, 0, 0, 0, 1], payload].concat()
    }

    #[test]
    fn only_the_authority_changes_however_the_bytes_arrive() {
        let stream = |sign: &str| {
            let field = |length: &[u8], value: &str| [b"\x40", NAME, length, value.as_bytes(), b"%"].concat();
            let (short, long) = (format!("a{sign}2Fb{sign}"), format!("{sign}2F").repeat(50));
            let long = field(&[LONG, 150 - LONG], &long);
            let frames = [
                frame(HEADERS, &field(&[6], &short)),
                frame(0, &field(&[3], "%2F")),
                frame(4, b""),
                frame(HEADERS, &field(&[0x83], "%%%")),
                frame(HEADERS, &long[..40]),
                frame(CONTINUATION, &long[40..]),
            ];
            [vec![b'%'; PREFACE_BYTES], frames.concat()].concat()
        };
        for piece in [1, 2, 7, 50, 1000] {
            let (mut bytes, mut frames) = (stream("%"), Frames::new());
            bytes.chunks_mut(piece).for_each(|piece| frames.mend(piece));
            assert_eq!(bytes, stream("-"));
        }
    }
}
