//! A small HTTP server that hands out files, with ranges, to those who know a token.

use std::convert::Infallible;
use std::fs::File;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet, spawn_blocking};

use super::proof::{self, PeerToken};
use super::runtime::{self, Task};
use crate::fork::Uninherited;
use crate::{Cancel, Refusal, Result};

/// Further ones wait in the kernel. Above half of this, each serves a single request.
const MOST_CONNECTIONS: usize = 256;

/// While the server is full, a connection has this long to show that it knows the token.
const GRACE: Duration = Duration::from_millis(250);

/// A connection holds about two of these in memory.
const PIECE_BYTES: u64 = 256 << 10;

/// Longer than our client keeps an idle connection, so that it never uses one that is being closed.
const LONGEST_IDLE: Duration = Duration::from_secs(20);

/// Ends the connections of clients that have stopped reading.
const LONGEST_CONNECTION: Duration = Duration::from_secs(900);

/// What a [`Server`] has at a path.
#[derive(Debug)]
pub enum Answer {
    /// A file, which may be asked for in ranges.
    File {
        /// It must not change.
        file: Uninherited<File>,
        /// Sent as its ETag.
        version: String,
    },
    /// These bytes.
    Bytes(Vec<u8>),
    /// It is on its way, so the client should ask again: [`Refusal::NOT_YET`].
    NotYet,
    /// Nothing: status 404.
    NotHere,
}

type Handler = dyn Fn(&str) -> Answer + Send + Sync;
type Body = UnsyncBoxBody<Bytes, io::Error>;

/// Serves until it is dropped. A forked child gets none of its sockets.
pub struct Server {
    _task: Task,
}

struct Site {
    token: PeerToken,
    handler: Box<Handler>,
    /// A permit for each connection that may stay open between requests.
    kept_alive: Semaphore,
}

impl Server {
    /// Listens at `address`. `None` if some other socket does. `handler` is given each path that is
    /// asked for with a proof of the token, on a thread that may block.
    pub fn start(
        address: &str,
        token: &str,
        handler: impl Fn(&str) -> Answer + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        let failed = |cause| crate::Error::from_io(format_args!("listening at {address}"), cause);
        let addresses =
            Vec::from_iter(std::net::ToSocketAddrs::to_socket_addrs(address).map_err(failed)?);
        let listen = move || {
            let listener = std::net::TcpListener::bind(&addresses[..])?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let listener =
            match runtime::wait(&Cancel::never(), async { Ok(Uninherited::open(listen)) })? {
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => return Ok(None),
                listener => listener.map_err(failed)?,
            };
        let site = Site {
            token: PeerToken::new(token),
            handler: Box::new(handler),
            kept_alive: Semaphore::new(MOST_CONNECTIONS / 2),
        };
        Ok(Some(Self { _task: Task::spawn(accept_all(listener, site.into()))? }))
    }
}

/// A connection that has yet to show that it knows the token.
struct Newcomer {
    since: Instant,
    is_admitted: Arc<AtomicBool>,
    task: AbortHandle,
}

async fn accept_all(listener: Uninherited<TcpListener>, site: Arc<Site>) {
    let mut connections = JoinSet::new();
    let mut newcomers: Vec<Newcomer> = Vec::new();
    loop {
        while connections.try_join_next().is_some() {}
        newcomers.retain(|new| !new.is_admitted.load(Relaxed) && !new.task.is_finished());
        if connections.len() >= MOST_CONNECTIONS {
            newcomers
                .iter()
                .filter(|new| new.since.elapsed() > GRACE)
                .for_each(|new| new.task.abort());
            let _ = tokio::time::timeout(GRACE / 5, connections.join_next()).await;
            continue;
        }
        match accept(&listener).await {
            Ok(socket) => {
                let is_admitted = Arc::<AtomicBool>::default();
                let task = connections.spawn(converse(socket, site.clone(), is_admitted.clone()));
                newcomers.push(Newcomer { since: Instant::now(), is_admitted, task });
            }
            // Most likely, the process has no descriptor left just now.
            Err(_) => tokio::time::sleep(Cancel::PATIENCE).await,
        }
    }
}

async fn accept(listener: &TcpListener) -> io::Result<Uninherited<TcpStream>> {
    poll_fn(|context| {
        let accepted = Uninherited::open(|| match listener.poll_accept(context) {
            Poll::Ready(Ok((socket, _))) => Ok(socket),
            Poll::Ready(Err(cause)) => Err(Poll::Ready(cause)),
            Poll::Pending => Err(Poll::Pending),
        });
        accepted.map_or_else(|outcome| outcome.map(Err), |socket| Poll::Ready(Ok(socket)))
    })
    .await
}

async fn converse(
    mut socket: Uninherited<TcpStream>,
    site: Arc<Site>,
    is_admitted: Arc<AtomicBool>,
) {
    let _ = socket.set_nodelay(true);
    let permit = std::sync::OnceLock::new();
    let service = hyper::service::service_fn(|request: Request<hyper::body::Incoming>| {
        let request = request.map(drop);
        let authorization = site.admit(&request);
        is_admitted.fetch_or(authorization.is_some(), Relaxed);
        let stays_open =
            authorization.is_some() && permit.get_or_init(|| site.kept_alive.try_acquire()).is_ok();
        let site = site.clone();
        async move {
            let mut response = match authorization {
                Some(authorization) => site.respond_with_proof(request, &authorization).await,
                None => bare(StatusCode::UNAUTHORIZED),
            };
            if !stays_open {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(LONGEST_IDLE);
    builder.max_buf_size(PIECE_BYTES as usize);
    let connection = builder.serve_connection(TokioIo::new(&mut *socket), service);
    let _ = tokio::time::timeout(LONGEST_CONNECTION, connection).await;
}

impl Site {
    /// A request's `Authorization`, if that proves the token.
    fn admit(&self, request: &Request<()>) -> Option<String> {
        let given = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?;
        self.token
            .admits(request.method().as_str(), request.uri().path(), given)
            .then(|| given.into())
    }

    async fn respond_with_proof(
        self: Arc<Self>,
        request: Request<()>,
        authorization: &str,
    ) -> Response<Body> {
        let mut response = self.clone().respond(request).await;
        if let Ok(proof) = self.token.proof(authorization, response.headers()).try_into() {
            response.headers_mut().insert(proof::HEADER, proof);
        }
        response
    }

    async fn respond(self: Arc<Self>, request: Request<()>) -> Response<Body> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return bare(StatusCode::METHOD_NOT_ALLOWED);
        }
        let path = request.uri().path().to_owned();
        let range = text(header::RANGE).map(String::from);
        let respond = move || match (self.handler)(&path) {
            Answer::File { file, version } => send_file(file, &version, range.as_deref()),
            Answer::Bytes(bytes) => Some(Response::new(whole(bytes))),
            Answer::NotYet => StatusCode::from_u16(Refusal::NOT_YET).ok().map(bare),
            Answer::NotHere => Some(bare(StatusCode::NOT_FOUND)),
        };
        let response = spawn_blocking(respond).await.ok().flatten();
        response.unwrap_or_else(|| bare(StatusCode::INTERNAL_SERVER_ERROR))
    }
}

fn whole(bytes: Vec<u8>) -> Body {
    Full::from(bytes).map_err(|never| match never {}).boxed_unsync()
}

fn bare(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(whole(Vec::new()));
    *response.status_mut() = status;
    response
}

fn send_file(
    file: Uninherited<File>,
    version: &str,
    range: Option<&str>,
) -> Option<Response<Body>> {
    let len = file.metadata().ok()?.len();
    let mut response = Response::builder().header(header::ETAG, format!("\"{version}\""));
    let mut bytes = 0..len;
    if let Some(range) = range {
        let Some(asked) = parse_range(range, len) else {
            return Some(bare(StatusCode::RANGE_NOT_SATISFIABLE));
        };
        bytes = asked;
        let told = format!("bytes {}-{}/{len}", bytes.start, bytes.end - 1);
        response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, told);
    }
    let response = response.header(header::CONTENT_LENGTH, bytes.end - bytes.start);
    // A single sample needs no second turn on a blocking thread.
    if bytes.end - bytes.start <= PIECE_BYTES {
        return response.body(whole(read_at(&file, bytes).ok()?)).ok();
    }
    let file = Arc::new(file);
    let pieces = stream::iter(bytes.clone().step_by(PIECE_BYTES as usize)).then(move |start| {
        let file = file.clone();
        let piece = start..bytes.end.min(start + PIECE_BYTES);
        async move {
            spawn_blocking(move || read_at(&file, piece))
                .await?
                .map(|piece| Frame::data(piece.into()))
        }
    });
    response.body(StreamBody::new(pieces).boxed_unsync()).ok()
}

fn read_at(file: &File, bytes: Range<u64>) -> io::Result<Vec<u8>> {
    let mut piece = vec![0; (bytes.end - bytes.start) as usize];
    file.read_exact_at(&mut piece, bytes.start).map(|()| piece)
}

/// The bytes that a `Range` header asks of a file, if it asks for one range that isn't empty.
fn parse_range(text: &str, len: u64) -> Option<Range<u64>> {
    let bytes = match text.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => len.saturating_sub(count.parse().ok()?)..len,
        (first, "") => first.parse().ok()?..len,
        (first, last) => first.parse().ok()?..len.min(last.parse::<u64>().ok()?.saturating_add(1)),
    };
    (!bytes.is_empty()).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_never_leaves_its_file() {
        for (text, expected) in [
            ("bytes=2-4", Some(2..5)),
            ("bytes=2-", Some(2..10)),
            ("bytes=-3", Some(7..10)),
            ("bytes=0-18446744073709551615", Some(0..10)),
            ("bytes=10-", None),
            ("bytes=4-2", None),
            ("bytes=0-1,4-5", None),
            ("lines=0-1", None),
        ] {
            assert_eq!(parse_range(text, 10), expected, "{text}");
        }
    }
}
