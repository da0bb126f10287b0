//! A gate inside the test's own process, whose clock the test can move.

use std::time::Duration;

use egressgate::audit::{Audit, Destination};
use egressgate::config::{Config, Layer, LayerKind};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use super::{Gate, RUNTIME};

/// The gate stops when this is dropped.
pub struct Clock {
    runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Gate {
    /// Replaces the child process with the library, under the same policy and log.
    pub fn embed(&mut self) -> Clock {
        self.kill();
        let layer = Layer::read(LayerKind::Explicit, &self.config_path()).unwrap();
        let config = Config::from_layers(vec![layer]).unwrap();
        let audit = Audit::open(Destination::File(self.log_path()), "embedded").unwrap();
        // Only a runtime of one thread can pause its clock.
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let started = egressgate::gate::Gate::builder(config, audit).start();
        let gate = runtime.block_on(started).unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        self.address = listener.local_addr().unwrap();
        std::fs::write(self.ca_path(), gate.ca_pem()).unwrap();
        runtime.spawn(egressgate::ingress::serve_proxy(gate, listener));
        let (_stop, stopped) = oneshot::channel();
        let handle = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(stopped));
        Clock {
            runtime: handle,
            _stop,
        }
    }
}

impl Clock {
    /// Returns once every timer that is due within `time` has fired.
    pub fn advance(&self, time: Duration) {
        let advanced = self.runtime.spawn(async move {
            tokio::time::pause();
            tokio::time::sleep(time).await;
            tokio::time::resume();
        });
        RUNTIME.block_on(advanced).unwrap();
    }
}
