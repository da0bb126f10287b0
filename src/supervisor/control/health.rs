//! The read-only port of `[serve] health_listen`, for probes and for Prometheus.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::server::ACCEPT_BACKOFF;
use super::{Control, metrics};

/// A bound health port.
pub(crate) struct HealthPort {
    listener: TcpListener,
    pub(crate) address: SocketAddr,
}

/// A workload may be able to reach this port. Its idle connections must not keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_HEAD: usize = 16 << 10;

impl HealthPort {
    pub(crate) async fn bind(address: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind(address).await?;
        let address = listener.local_addr()?;
        Ok(Self { listener, address })
    }

    /// Answers for as long as the process runs, so that a draining gate is alive but not ready.
    pub(crate) async fn serve(self, control: Arc<Control>) {
        let mut open = VecDeque::new();
        loop {
            let Ok((tcp, _)) = self.listener.accept().await else {
                tokio::time::sleep(ACCEPT_BACKOFF).await;
                continue;
            };
            let control = control.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(answer(&control, &request)))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .half_close(true)
                .max_buf_size(MAX_HEAD)
                .serve_connection(TokioIo::new(tcp), service);
            open.push_back(tokio::spawn(tokio::time::timeout(
                CONNECTION_TIMEOUT,
                connection,
            )));
            open.retain(|task| !task.is_finished());
            if open.len() > MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
            }
        }
    }
}

fn answer(control: &Control, request: &Request<Incoming>) -> Response<String> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let text = |status, line: &str| (status, TEXT, format!("{line}\n"));
    let unready = |cause| text(StatusCode::SERVICE_UNAVAILABLE, cause);
    let (status, kind, body) = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            text(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only")
        }
        "/readyz" if control.gate.is_closing() => unready("the gate is stopping"),
        "/readyz" if control.gate.audit().is_failing() => unready("the log cannot be written"),
        "/readyz" if control.ca_expiry.has_passed() => unready("the CA has expired"),
        "/healthz" | "/readyz" => text(StatusCode::OK, "ok"),
        "/metrics" => (
            StatusCode::OK,
            metrics::CONTENT_TYPE,
            control.metrics_text(),
        ),
        _ => text(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
