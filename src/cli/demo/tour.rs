//! The demo's walk-through. Every line that it shows comes from a real call to the running proxy.

use std::ops::ControlFlow;
use std::time::Duration;

use anstream::println;
use anyhow::Context;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::{Value, json};

use super::Tokens;
use super::site::CAMPAIGN_TEXT;
use crate::admin::{CallView, SiteGroup};
use crate::audit::{self, Filter, Order};
use crate::cli::rows::print_rows;
use crate::cli::{BOLD, GOOD, QUIET, WARN};
use crate::config::Config;
use crate::connect;
use crate::gateway::Gateway;
use crate::net::Client;
use crate::store::approvals::Approval;
use crate::store::waiting_call::WaitingCall;
use crate::text::{count, shorten};

struct Agent<'a> {
    config: &'a Config,
    token: &'a str,
}

impl Agent<'_> {
    async fn call(&self, tool: &str, arguments: &Value) -> anyhow::Result<Value> {
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}});
        let request =
            http::Request::post(format!("{}/mcp", self.config.base_url())).header(CONTENT_TYPE, "application/json");
        let request =
            request.header(AUTHORIZATION, format!("Bearer {}", self.token)).body(message.to_string().into())?;
        let reply = Client::local().fetch(request, 1 << 20, Duration::from_secs(10)).await?;
        serde_json::from_slice::<Value>(reply.body())?
            .get_mut("result")
            .map(Value::take)
            .context("the proxy answered with an error")
    }

    /// Makes a call, and prints it with its outcome and the text blocks of its result.
    async fn show(&self, title: &str, tool: &str, arguments: Value) -> anyhow::Result<Value> {
        let result = self.call(tool, &arguments).await?;
        let refusal = result.pointer("/_meta/sitewarden~1refusal/code").and_then(Value::as_str);
        let (style, outcome) = refusal.map_or((GOOD, "allowed"), |code| (WARN, code));
        println!("\n{BOLD}{title}{BOLD:#}\n  {QUIET}{tool} {arguments}{QUIET:#}\n  {style}{outcome}{style:#}");
        for text in result
            .get("content")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .filter_map(|block| block.get("text")?.as_str())
        {
            println!("  {}", if refusal.is_some() { text.replace(". ", ".\n  ").into() } else { shorten(text, 110) });
        }
        Ok(result)
    }
}

/// The call that a refusal has put before an approver.
async fn waiting(gateway: &Gateway, asked: &Value) -> anyhow::Result<(Approval, WaitingCall)> {
    let id =
        asked.pointer("/_meta/sitewarden~1refusal/approval_id").and_then(Value::as_str).context("nobody was asked")?;
    let (approval, call) = tokio::try_join!(gateway.store().approval(id), gateway.store().waiting_call(id))?;
    approval.zip(call).context("the call does not wait")
}

async fn show_reading(agent: &Agent<'_>) -> anyhow::Result<()> {
    agent
        .show(
            "4. Which sites run an old forms plugin? The agent finds a tool ...",
            "sitewarden_tools",
            json!({"search": "which plugins are installed"}),
        )
        .await?;
    let question = json!({"site": "all", "tool": "list_plugins", "select": "plugins[?name=='forms'].version | [0]"});
    let answer = agent.call("sitewarden_read", &question).await?;
    println!(
        "\n{BOLD}   ... and asks every site at once. Equal answers come together.{BOLD:#}\n  {QUIET}sitewarden_read {question}{QUIET:#}"
    );
    for entry in
        answer.pointer("/structuredContent/answers").and_then(Value::as_array).context("no site has answered")?
    {
        println!("  {}", shorten(&json!([entry.get("value"), entry.get("sites")]).to_string(), 110));
    }
    Ok(())
}

async fn show_rollout(gateway: &Gateway, agent: &Agent<'_>) -> anyhow::Result<()> {
    let notice = json!({"site": "all", "tool": "set_notice", "arguments": {"text": "Closed on Monday"}});
    let asked = agent.show("8. One change on every site is a rollout ...", "sitewarden_write", notice).await?;
    println!("\n{BOLD}   ... and one approval shows how it comes out on each.{BOLD:#}");
    for SiteGroup { sites, changes, .. } in SiteGroup::all_of(&waiting(gateway, &asked).await?.1, agent.config)? {
        println!("  On {}: {}", count(sites.len(), "site"), shorten(&sites.join(", "), 60));
        print_rows(&changes, ["is", "would be"], None)?;
    }
    Ok(())
}

async fn show_effects(gateway: &Gateway, agent: &Agent<'_>) -> anyhow::Result<()> {
    let tool = "fluent-crm-upsert-campaign";
    let draft = json!({"site": "bakery", "campaign_id": 1, "email_subject": "BUY NOW"});
    let edited = agent.show("6. An edit of a draft ...", tool, draft).await?;
    let request_id = edited.pointer("/_meta/sitewarden~1undo").context("the edit cannot be undone")?;
    agent.show("   ... and its undo.", "sitewarden_undo", json!({"request_id": request_id})).await?;

    let body = CAMPAIGN_TEXT.replace("10", "90").replace("Sunday", "further notice");
    let scheduled = json!({"site": "bakery", "campaign_id": 2, "email_body": body});
    let asked = agent.show("7. The same tool on a campaign that is scheduled is a send ...", tool, scheduled).await?;
    let (approval, call) = waiting(gateway, &asked).await?;
    println!("\n{BOLD}   ... and its approver sees the difference.{BOLD:#}\n  {}", approval.request(&approval.site));
    let changes = CallView::of(&call, agent.config)?.changes;
    print_rows(&Vec::from_iter(changes.into_iter().filter(|row| row.now.is_some())), ["is", "would be"], None)
}

pub async fn give(gateway: &Gateway, tokens: &Tokens) -> anyhow::Result<()> {
    let snapshot = gateway.snapshot();
    let (config, tag) = (&snapshot.config, "fluent-crm-apply-segments-to-contacts");
    let agent = Agent { config, token: &tokens.agent };
    println!("Sitewarden is running before {} sample sites.", snapshot.sites().count());

    agent
        .show(
            "1. An allowed call. The reply names its site.",
            "fluent-crm-list-contacts",
            json!({"site": "acme", "search": "vip", "per_page": 1}),
        )
        .await?;
    agent
        .show(
            "2. A refused call. Deleting is above this policy's level.",
            "fluent-crm-delete-contact",
            json!({"site": "acme", "contact_id": 7}),
        )
        .await?;
    let everyone = json!({"site": "acme", "filter": {"search": ""}, "add_tags": ["sale"]});
    agent.show("3. A bulk cap. A dry run shows that this filter matches every contact.", tag, everyone).await?;
    show_reading(&agent).await?;
    let mail = json!({"site": "bakery", "contact_id": 14, "subject": "Your order is ready", "body": "Come by any time before six."});
    agent.show("5. Mail waits for a person.", "fluent-crm-send-email-to-contact", mail).await?;
    show_effects(gateway, &agent).await?;
    show_rollout(gateway, &agent).await?;
    let workflow =
        json!({"site": "clinic", "name": "Send invoice", "settings": {"api_key": crate::store::random_token("")}});
    agent.show("9. A call that holds a secret ...", "wf_create_workflow", workflow).await?;

    tokio::time::sleep(Duration::from_millis(150)).await;
    let (filter, mut record) =
        (Filter::default().with("event", Some("call")).with("tool", Some("wf_create_workflow")), None);
    audit::search(&audit::dir(config), &filter, Order::NewestFirst, |line, matches| {
        record = matches.then(|| line.record()).flatten();
        if matches { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let record = record.context("the call was not recorded")?;
    let shown = json!({"caller": record.caller, "site": record.site, "tool": record.tool, "outcome": record.outcome, "arguments": record.arguments});
    println!("\n{BOLD}   ... and its audit record, with the secret masked.{BOLD:#}\n  {shown}");

    // A morning's ordinary work, so that the console has something to show.
    for (n, site) in (1..=24).zip(["acme", "bakery", "acme"].into_iter().cycle()) {
        agent.call("fluent-crm-list-contacts", &json!({"site": site, "search": format!("customer{n}@")})).await?;
        if n % 4 == 0 {
            agent.call(tag, &json!({"site": site, "contact_ids": [n, n + 1], "add_tags": ["mcp-edited"]})).await?;
        }
    }

    let (curl, snippet) =
        (connect::ClientApp::Curl.setup(config, Some("acme")), connect::ClientApp::ClaudeCode.setup(config, None));
    println!("\n{BOLD}Try it yourself{BOLD:#}\n\nexport SITEWARDEN_TOKEN={}\n{}", tokens.agent, curl.text);
    println!("\nFor Claude Code, in .mcp.json:\n{}", snippet.text);
    println!(
        "\nThe console, where the mail, the campaign and the rollout wait for you: {}/console\nSign in with {}",
        config.base_url(),
        tokens.operator
    );
    println!(
        "\nOther commands work on the demo too, and its policy reloads when you edit it:\nexport SITEWARDEN_CONFIG={}",
        config.path.display()
    );
    println!(
        "sitewarden audit tail\n\nMetrics are at http://{}/metrics. Ctrl-C stops the demo and removes its files.",
        config.admin_listen
    );
    Ok(())
}
