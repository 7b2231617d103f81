//! Follows each request on a connection until the last piece of its answer is written.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;

use crate::backlog::{Backlog, Share};

/// An answer goes out in pieces of this size, each of which shows that the client is reading.
const PIECE_BYTES: usize = 64 << 10;

/// The longest that a stall goes unnoticed.
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub struct Traffic {
    backlog: Arc<Backlog>,
    /// How long an answer may lie still.
    patience: Duration,
    exchanges: Mutex<Vec<Weak<Exchange>>>,
    last_ended: Mutex<Option<Instant>>,
}

/// A request and its answer.
pub struct Exchange {
    traffic: Arc<Traffic>,
    answer: Share,
    /// Absent until there is an answer.
    last_moved: Mutex<Option<Instant>>,
}

impl Traffic {
    pub fn new(backlog: Arc<Backlog>, patience: Duration) -> Self {
        Self { backlog, patience, exchanges: Mutex::default(), last_ended: Mutex::default() }
    }

    pub fn begin(self: &Arc<Self>) -> Arc<Exchange> {
        let answer = self.backlog.share();
        let exchange = Arc::new(Exchange { traffic: self.clone(), answer, last_moved: Mutex::default() });
        let mut exchanges = self.exchanges.lock();
        if exchanges.len() == exchanges.capacity() {
            exchanges.retain(|exchange| exchange.strong_count() > 0);
        }
        exchanges.push(Arc::downgrade(&exchange));
        exchange
    }

    /// Whether a request is being worked on, or an answer being read.
    pub fn is_moving(&self) -> bool {
        self.any(|exchange| !exchange.is_stalled())
    }

    pub fn is_stalled(&self) -> bool {
        self.any(Exchange::is_stalled)
    }

    /// Returns once an answer has lain still for too long.
    pub async fn stall(&self) {
        while !self.is_stalled() {
            tokio::time::sleep(self.patience.min(LOOK_INTERVAL)).await;
        }
    }

    /// Returns once there has been no request for this long.
    pub async fn rest(&self, length: Option<Duration>) {
        let mut left = length;
        while left != Some(Duration::ZERO) {
            super::wait(left).await;
            let rested = self.last_ended().map_or(Duration::MAX, |end| end.elapsed());
            left =
                length.map(|length| if self.any(|_| true) { length } else { length.saturating_sub(rested) });
        }
    }

    pub fn last_ended(&self) -> Option<Instant> {
        *self.last_ended.lock()
    }

    fn any(&self, holds: impl Fn(&Exchange) -> bool) -> bool {
        self.exchanges.lock().iter().filter_map(Weak::upgrade).any(|exchange| holds(&exchange))
    }
}

impl Exchange {
    pub fn send(self: Arc<Self>, body: Body) -> Answer {
        self.note_movement();
        Answer { body, unsent: Bytes::new(), exchange: self }
    }

    fn note_movement(&self) {
        *self.last_moved.lock() = Some(Instant::now());
    }

    fn is_stalled(&self) -> bool {
        self.last_moved.lock().is_some_and(|moved| moved.elapsed() >= self.traffic.patience)
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        *self.traffic.last_ended.lock() = Some(Instant::now());
    }
}

/// A response's body, which counts against the backlog for as long as any piece of it is held.
pub struct Answer {
    body: Body,
    unsent: Bytes,
    exchange: Arc<Exchange>,
}

impl hyper::body::Body for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let Self { body, unsent, exchange } = &mut *self;
        if unsent.is_empty() {
            *unsent = match ready!(Pin::new(body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) => data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            };
            exchange.answer.set(exchange.answer.bytes() + unsent.len());
        }
        let piece =
            Piece { bytes: unsent.split_to(unsent.len().min(PIECE_BYTES)), exchange: exchange.clone() };
        Poll::Ready(Some(Ok(Frame::data(Bytes::from_owner(piece)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint() + SizeHint::with_exact(self.unsent.len() as u64)
    }
}

/// hyper drops it once it is written to the socket.
struct Piece {
    bytes: Bytes,
    exchange: Arc<Exchange>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.exchange.note_movement();
    }
}
