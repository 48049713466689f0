//! Writing a tower layer as an async function of a request and the rest of its stack.

use tower::layer::layer_fn;
use tower::util::{ServiceFn, service_fn};
use tower::{Layer, Service, ServiceExt};

/// The layers below a step.
pub trait Next<Request, Response, Error>: Send + Sized {
    fn run(self, request: Request) -> impl Future<Output = Result<Response, Error>> + Send;
}

impl<S, Request: Send> Next<Request, S::Response, S::Error> for S
where
    S: Service<Request, Future: Send> + Send,
{
    fn run(self, request: Request) -> impl Future<Output = Result<S::Response, S::Error>> + Send {
        self.oneshot(request)
    }
}

/// Nothing is boxed, so a stack of steps costs what nested calls would.
pub fn step<S: Clone, Request, F: Future>(
    step: impl Fn(Request, S) -> F + Copy,
) -> impl Layer<S, Service = ServiceFn<impl Fn(Request) -> F + Clone>> {
    layer_fn(move |next: S| service_fn(move |request| step(request, next.clone())))
}
