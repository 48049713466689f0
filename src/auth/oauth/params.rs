//! The parameters of OAuth requests, and the errors that answer them.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use serde_json::json;

use crate::store::StoreError;

/// An error in the form that RFC 6749 gives it.
#[derive(Debug)]
pub(super) struct OAuthError {
    pub code: &'static str,
    pub description: String,
}

impl OAuthError {
    pub fn new(code: &'static str, description: impl Into<String>) -> Self {
        Self { code, description: description.into() }
    }
}

impl From<StoreError> for OAuthError {
    fn from(_: StoreError) -> Self {
        Self::new("temporarily_unavailable", "The store cannot be reached: try again")
    }
}

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let body = Json(json!({"error": self.code, "error_description": self.description}));
        match self.code {
            "invalid_client" => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"sitewarden\"")], body).into_response()
            }
            "temporarily_unavailable" => (StatusCode::SERVICE_UNAVAILABLE, body).into_response(),
            "too_many_requests" => {
                (StatusCode::TOO_MANY_REQUESTS, [(http::header::RETRY_AFTER, "1")], body).into_response()
            }
            _ => (StatusCode::BAD_REQUEST, body).into_response(),
        }
    }
}

/// The parameters of a query or form. One that is empty is absent, and one that comes twice is an error.
pub(super) struct Params(std::collections::HashMap<String, String>);

impl Params {
    pub fn read(text: &[u8]) -> Result<Self, OAuthError> {
        let mut params = std::collections::HashMap::new();
        for (name, value) in url::form_urlencoded::parse(text).into_owned().filter(|(_, value)| !value.is_empty()) {
            if params.insert(name, value.clone()).is_some_and(|earlier| earlier != value) {
                return Err(OAuthError::new("invalid_request", "A parameter is given twice"));
            }
        }
        Ok(Self(params))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn need(&self, name: &str) -> Result<&str, OAuthError> {
        self.get(name).ok_or_else(|| OAuthError::new("invalid_request", format!("{name} is missing")))
    }
}
