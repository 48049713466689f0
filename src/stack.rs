//! Writing a tower layer as an async function of a request and the rest of its stack.

use tower::layer::layer_fn;
use tower::util::{ServiceFn, service_fn};
use tower::{Layer, Service};

/// The layers below a step.
pub trait Next<Request, Response, Error>: Send + Sized {
    fn run(self, request: Request) -> impl Future<Output = Result<Response, Error>> + Send;
}

/// A function is always ready, so it is called at once, which spares moving its future.
impl<T, Request, F, Response, Error> Next<Request, Response, Error> for ServiceFn<T>
where
    T: FnMut(Request) -> F + Send,
    F: Future<Output = Result<Response, Error>> + Send,
{
    fn run(mut self, request: Request) -> impl Future<Output = Result<Response, Error>> + Send {
        self.call(request)
    }
}

/// Nothing is boxed, so a stack of steps costs what nested calls would.
pub fn step<S: Clone, Request, F: Future>(
    step: impl Fn(Request, S) -> F + Copy,
) -> impl Layer<S, Service = ServiceFn<impl Fn(Request) -> F + Clone>> {
    layer_fn(move |next: S| service_fn(move |request| step(request, next.clone())))
}
