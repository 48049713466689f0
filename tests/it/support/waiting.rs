//! Working beside other threads and processes.

use std::time::{Duration, Instant};

/// Waits for something that another process does. The limit is only there to end a test that fails.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came to hold");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Makes these many calls at once.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Ports below the kernel's own range, so that no connection takes one between two starts of a server.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let next =
        || 12_000 + (std::process::id() * 997 + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)) % 18_000;
    std::iter::repeat_with(|| next() as u16)
        .find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}
