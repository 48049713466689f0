//! Getting an Application Password through the site's own authorization page.

use anyhow::Context;
use url::Url;

use super::browser::{Callback, parameter};
use super::spec::Password;
use crate::cli::{BOLD, Global};
use crate::store::random_token;

/// `None` where the person has declined.
type Answer = Option<Password>;

pub async fn authorize(page: &Url, user: Option<&str>, global: &Global) -> anyhow::Result<Password> {
    // A page in the same browser can reach this port too, but cannot guess the path.
    let callback = Callback::listen(0, format!("/{}", random_token(""))).await?;
    let mut plain = page.clone();
    plain.query_pairs_mut().append_pair("app_name", "Sitewarden");
    let mut link = plain.clone();
    link.query_pairs_mut().append_pair("success_url", &callback.url);
    let paste = if user.is_some() { "the password" } else { "the user and the password, as USER:PASSWORD" };
    let instructions = format!(
        "Open this link, as the WordPress user that agents are to act as, and approve:\n\n  {BOLD}{link}{BOLD:#}\n\n\
         If the browser is on another machine, paste the address that it ends on. If the site refuses the link, use\n\
         {plain} and paste {paste}. Nothing that you paste is shown."
    );
    let answer = callback.wait(&instructions, global, read_query, |line| read_pasted(line, user)).await?;
    answer
        .context("no password came within 10 minutes: give --user, and set SITEWARDEN_SITE_PASSWORD")?
        .context("the request was declined on the site")
}

fn read_query(query: &str) -> Option<Answer> {
    match (parameter(query, "user_login"), parameter(query, "password")) {
        (Some(user), Some(password)) => Some(Some(Password { user, password })),
        _ => parameter(query, "success").filter(|success| success == "false").map(|_| None),
    }
}

fn read_pasted(line: &str, user: Option<&str>) -> Option<Answer> {
    let (user, password) = line.split_once(':').or(user.zip(Some(line)))?;
    Some(Some(Password { user: user.trim().into(), password: password.trim().into() }))
}
