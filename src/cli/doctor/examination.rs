//! What `doctor` has found at one upstream or provider.

use serde::Serialize;

#[derive(Serialize)]
pub struct Step {
    pub step: &'static str,
    pub ok: bool,
    pub detail: String,
    pub mend: Option<String>,
}

#[derive(Serialize)]
pub struct Examination {
    /// For a provider, its table in the configuration.
    pub site: String,
    pub upstream: String,
    pub steps: Vec<Step>,
}

impl Examination {
    pub fn passed(&mut self, step: &'static str, detail: impl Into<String>) {
        self.steps.push(Step { step, ok: true, detail: detail.into(), mend: None });
    }

    pub fn failed(&mut self, step: &'static str, detail: impl Into<String>, mend: impl Into<String>) {
        self.steps.push(Step { step, ok: false, detail: detail.into(), mend: Some(mend.into()) });
    }

    pub fn is_well(&self) -> bool {
        self.steps.iter().all(|step| step.ok)
    }
}
