//! W3C trace context.

/// A call's place in a trace. It is rebuilt from its parts, so no other text of the client's travels on.
#[derive(Clone, Debug)]
pub struct Trace {
    pub id: u128,
    /// The client's span.
    pub parent: Option<u64>,
    pub flags: u8,
    pub state: Option<String>,
}

impl Trace {
    pub fn read(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let mut fields = traceparent.trim().split('-');
        let mut field = |digits: usize| {
            let field = fields.next().filter(|field| {
                field.len() == digits && field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
            })?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, id, parent, flags) = (field(2)?, field(32)?, field(16)?, field(2)?);
        let is_valid = version != 0xff && id != 0 && parent != 0 && (version > 0 || fields.next().is_none());
        let state =
            tracestate.filter(|state| state.len() <= 512 && state.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        is_valid.then(|| Self { id, parent: Some(parent as u64), flags: flags as u8, state: state.map(Into::into) })
    }

    pub fn begin() -> Self {
        Self { id: rand::random::<u128>().max(1), parent: None, flags: 1, state: None }
    }

    pub fn is_sampled(&self) -> bool {
        self.flags & 1 == 1
    }

    /// The `traceparent` for what we send. Without a span of our own, the client's stays the parent.
    pub fn header(&self, own_span: Option<u64>) -> Option<String> {
        Some(format!("00-{:032x}-{:016x}-{:02x}", self.id, own_span.or(self.parent)?, self.flags))
    }
}
