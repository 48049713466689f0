//! Events do not depend on how a stream is cut into chunks.
#![no_main]

use sitewarden::mcp::sse::{Decoder, Event};

fn events(stream: &[u8], chunk_size: usize) -> Vec<Event> {
    let (mut decoder, mut events) = (Decoder::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        decoder.push(chunk);
        events.extend(std::iter::from_fn(|| decoder.next_event()));
        assert!(decoder.held() <= stream.len());
    }
    decoder.close();
    events.extend(std::iter::from_fn(|| decoder.next_event()));
    events
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [size, stream @ ..] = input {
        assert_eq!(events(stream, usize::from(*size % 16) + 1), events(stream, usize::MAX));
    }
});
