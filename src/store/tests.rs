//! One set of tests for every store.

#[path = "../../tests/it/support/redis.rs"]
#[expect(dead_code, reason = "the tests of the binary use the rest")]
mod redis_server;
#[path = "../../tests/it/support/waiting.rs"]
mod waiting;

use jiff::Timestamp;
use waiting::{eventually, free_port, in_parallel};

use super::approvals::{Approval, ApprovalLookup, Status, WaitingCall};
use super::budgets::Budget;
use super::grants::{Grant, Refreshed};
use super::*;
use crate::policy::Level;

/// Runs each test on SQLite and on Redis.
macro_rules! on_every_store {
    ($($test:ident),* $(,)?) => {
        mod on_sqlite {
            $(#[test] fn $test() { super::$test(&super::Store::in_memory().unwrap()) })*
        }
        mod on_redis {
            $(#[test] fn $test() { super::with_redis(super::$test) })*
        }
    };
}

on_every_store!(
    entries_are_listed_by_prefix_and_expire,
    parallel_updates_lose_nothing,
    no_window_holds_more_than_its_budget,
    budgets_are_spent_together_or_not_at_all,
    an_approval_is_taken_once,
    a_refresh_token_has_a_grace_and_then_betrays_reuse,
    another_key_or_a_newer_format_is_refused,
);

fn with_redis(test: fn(&Store)) {
    if let Some(redis) = redis_server::Redis::if_installed() {
        let backend = Arc::new(valkey::Valkey::new(&redis.url(), None).unwrap());
        test(&Store { backend, is_shared: true, ..Store::in_memory().unwrap() });
    }
}

fn budget(key: &str, quota: &str) -> Budget {
    Budget { key: key.into(), quota: quota.parse().unwrap() }
}

fn entries_are_listed_by_prefix_and_expire(state: &Store) {
    for (key, lifetime) in
        [("a/2", None), ("a/1", None), ("a%", None), ("b", None), ("a/3", Some(Duration::from_millis(1)))]
    {
        state.write(Table::Meta, key, &key, lifetime).unwrap();
    }
    let keys =
        |prefix| state.backend.list(Table::Meta, prefix).unwrap().into_iter().map(|(key, _)| key).collect::<Vec<_>>();
    eventually(|| keys("a/") == ["a/1", "a/2"]);
    assert_eq!(keys("a%"), ["a%"]);
    assert_eq!(state.backend.get(Table::Grants, "b").unwrap(), None);
    assert!(state.backend.swap(Table::Meta, "a/3", None, Some(StoredValue { value: b"1", lifetime: None })).unwrap());
    assert!(!state.backend.swap(Table::Meta, "a/3", Some(b"2"), None).unwrap());
}

fn parallel_updates_lose_nothing(state: &Store) {
    let add = || state.update(Table::Meta, "sum", |sum: Option<u32>| (Update::Put(sum.unwrap_or(0) + 1, None), ()));
    let firsts = in_parallel(8, |_| {
        (0..20).for_each(|_| add().unwrap());
        state.use_once("code", Duration::from_secs(600)).unwrap()
    });
    assert_eq!(state.read(Table::Meta, "sum").unwrap(), Some(160));
    assert_eq!(firsts.into_iter().filter(|is_first| *is_first).count(), 1);
}

fn no_window_holds_more_than_its_budget(state: &Store) {
    use rand::{RngExt, SeedableRng};
    const HOUR: u64 = 3_600_000;
    let (mut rng, mut now, mut spent) = (rand::rngs::StdRng::seed_from_u64(1), now_ms(), Vec::new());
    for _ in 0..500 {
        now += rng.random_range(0..HOUR / 10);
        let items = rng.random_range(1..30);
        let within =
            |window: u64| spent.iter().filter(|(at, _)| at + window > now).map(|(_, items)| items).sum::<u64>() + items;
        let (exactly, with_slack) = (within(HOUR), within(HOUR + HOUR / 100));
        match state.spend(&[budget("b", "100/hour")], items, now).unwrap() {
            Ok(_) => spent.push((now, items)),
            Err(_) => {
                assert!(with_slack > 100);
                continue;
            }
        }
        assert!(exactly <= 100);
    }
}

fn budgets_are_spent_together_or_not_at_all(state: &Store) {
    let both = [budget("wide", "10/day"), budget("narrow", "3/day")];
    assert_eq!(state.spend(&both, 4, now_ms()).unwrap().unwrap_err().index, 1);
    assert_eq!(state.budget_left(&both[..1]).unwrap(), Some(10));
    let receipt = state.spend(&both, 3, now_ms()).unwrap().unwrap();
    assert_eq!(state.budget_left(&both).unwrap(), Some(0));
    state.refund(&receipt).unwrap();
    assert_eq!(state.budget_left(&both).unwrap(), Some(3));
}

fn an_approval_is_taken_once(state: &Store) {
    let request: Approval = serde_json::from_value(serde_json::json!({
        "id": "", "status": "waiting", "caller": "agent", "site": "acme", "tool": "send", "level": Level::HIGHEST, "items": 1,
        "is_counted": false, "requested": Timestamp::now(), "expires": Timestamp::now() + approvals::LIFETIME,
    }))
    .unwrap();
    let (method, arguments) = (crate::mcp::Method::CallTool, r#"{"to":"private"}"#.into());
    let call = WaitingCall {
        owner: "agent".into(),
        site: "acme".into(),
        method,
        tool: "send".into(),
        arguments,
        secrets: vec![],
    };
    let ApprovalLookup::New(Approval { id, .. }) = state.ask_approval(request, blake3::hash(b""), &call).unwrap()
    else {
        panic!()
    };
    let stored = state.backend.list(Table::Approvals, "").unwrap();
    assert!(stored.iter().all(|(_, value)| !String::from_utf8_lossy(value).contains("private")));

    assert!(!state.take_approval(&id).unwrap());
    state.decide_approval(&id, Status::Approved, "operator", None).unwrap();
    assert_eq!(in_parallel(8, |_| state.take_approval(&id).unwrap()).into_iter().filter(|took| *took).count(), 1);
}

fn a_refresh_token_has_a_grace_and_then_betrays_reuse(state: &Store) {
    let now = Timestamp::now();
    let grant: Grant = serde_json::from_value(serde_json::json!({
        "id": "a-1", "caller": "agent", "proof": "", "client_name": "", "client": "", "created": now, "refreshed": now,
        "generation": 0, "rotated": [],
    }))
    .unwrap();
    state.add_grant(&grant).unwrap();
    let refresh = |seconds| state.refresh_grant("a-1", 0, now + Duration::from_secs(seconds)).unwrap();
    assert!(
        [refresh(0), refresh(299)].iter().all(|one| matches!(one, Refreshed::Granted(Grant { generation: 1, .. })))
    );
    assert!(matches!(refresh(300), Refreshed::Reused(_)));
    state.end_grant("a-1").unwrap();
    assert!(matches!(refresh(0), Refreshed::Gone) && state.controls().unwrap().is_revoked("a-1"));
}

fn another_key_or_a_newer_format_is_refused(state: &Store) {
    state.check().unwrap();
    let stranger = Store { backend: state.backend.clone(), ..Store::in_memory().unwrap() };
    assert!(stranger.check().unwrap_err().to_string().contains("another key"));
    state.write(Table::Meta, "format", &(FORMAT + 1, state.keys.fingerprint()), None).unwrap();
    assert!(state.check().unwrap_err().to_string().contains("newer"));
}
