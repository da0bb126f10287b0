//! SOCKS5 messages, the TLS ClientHello and HTTP/2 frames. The first byte is the size of a read.

#![no_main]

#[path = "../../src/proxy/ingress/counter.rs"]
mod counter;
#[path = "../../tests/properties/laws/handshakes.rs"]
mod laws;

fn requests_in(data: &[u8], read: usize) -> u64 {
    let mut counter = counter::RequestCounter::new();
    data.chunks(read).for_each(|piece| counter.follow(piece));
    counter.count
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [length, data @ ..] = data {
        laws::check_socks(data);
        let read = usize::from(*length) + 1;
        laws::check_hello(data, read);
        assert_eq!(requests_in(data, read), requests_in(data, usize::MAX));
    }
});
