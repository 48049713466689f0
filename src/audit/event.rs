//! The kinds of record.

use crate::string_enum::string_enum;

string_enum! {
    pub enum Event {
        /// A finished or refused call.
        Call = "call",
        /// A write that is about to be sent.
        Intent = "intent",
        Approval = "approval",
        DefinitionChanged = "definition_changed",
        SiteDown = "site_down",
        SiteUp = "site_up",
        AuthFailure = "auth_failure",
        SignIn = "sign_in",
        /// What an operator did, by command or in the console.
        Command = "command",
        Start = "start",
        Stop = "stop",
        Reload = "reload",
        /// Opens each file.
        Segment = "segment",
        Retention = "retention",
        Erasure = "erasure",
        /// What was mended after a crash or a full disk.
        Recovery = "recovery",
        /// How many calls that reached no site went without records of their own.
        Suppressed = "suppressed",
        /// The store has lost some or all of its contents.
        StoreLoss = "store_loss",
    }
}
