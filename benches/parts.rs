//! The pure parts of a call: scanning, deciding, masking and splicing.
#![allow(clippy::unwrap_used, reason = "a benchmark fails by panicking")]

use std::hint::black_box;
use std::sync::Arc;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use serde_json::json;
use sitewarden::json::{Edit, Json, Patched, Rope, Scan};
use sitewarden::mask::{KnownSecrets, Masker};
use sitewarden::policy::{Facts, LayerSpec, Layers, Library, Target, decide};
use sitewarden::toml_schema::{Problems, Source};

/// A tool's result as WordPress sends it: JSON in a string, and the same again as data.
fn reply(rows: usize, key: &str) -> Bytes {
    let row = |id| json!({"id": id, key: "x7Kq9Lm2Zr4T", "title": "Café opening hours", "content": "<p class=\"lead\">We open at nine.</p>\n".repeat(4)});
    let data = json!({"rows": (0..rows).map(row).collect::<Vec<_>>()});
    json!({"content": [{"type": "text", "text": data.to_string()}], "structuredContent": data}).to_string().into()
}

fn scanning(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("scan");
    for rows in [1, 2000] {
        let text = reply(rows, "slug");
        group.throughput(Throughput::Bytes(text.len() as u64));
        for (name, scan) in [("reply", Scan::to_depth(2)), ("request", Scan::strict(64))] {
            group.bench_function(format!("{name} of {rows} rows"), |run| {
                run.iter(|| Json::parse(text.clone(), scan).unwrap())
            });
        }
    }
}

fn deciding(criterion: &mut Criterion) {
    for count in [10, 1000] {
        let entry = |n| {
            format!(
                "[tools.tool_{n}]\nlevel = \"mutating_with_dry_run\"\nitems = [\"ids\"]\nmax_per_call = 9\nargs.status.one_of = [\"draft\"]\n"
            )
        };
        let text = format!("max_level = \"destructive_send\"\n{}", (0..count).map(entry).collect::<String>());
        let library = Library::new([("site".into(), Source::new("site", &text))], &mut Problems::default());
        let layers =
            Layers::new(&Arc::new(library), LayerSpec { site_policies: &["site".into()], ..LayerSpec::default() });
        let rules = Arc::new(layers.rules(&Target::tool("tool_7"), None));
        let arguments = Json::of(&json!({"ids": [1, 2, 3], "status": "draft", "title": "Hello"}));
        criterion.bench_function(&format!("decide/{count} rules"), |run| {
            run.iter(|| decide(black_box(&rules), arguments.clone(), &Facts::default()).unwrap())
        });
    }
}

fn masking(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("mask");
    for (name, key, secrets) in [
        ("clean", "slug", 3),
        ("clean, 2000 own secrets", "slug", 2000),
        ("a near miss in each row", "meta_key", 3),
        ("a secret in each row", "api_key", 3),
    ] {
        let known = KnownSecrets::new((0..secrets).map(|n: u32| blake3::hash(&n.to_be_bytes()).to_string()), 8);
        let (masker, text) = (Masker::new(Arc::new(known), &[]), reply(2000, key));
        group.throughput(Throughput::Bytes(text.len() as u64));
        group.bench_function(name, |run| run.iter(|| masker.json(&text)));
    }
}

fn splicing(criterion: &mut Criterion) {
    for rows in [1, 2000] {
        let result = Json::shallow(reply(rows, "slug"));
        criterion.bench_function(&format!("splice/{rows} rows"), |run| {
            run.iter(|| {
                let (mut named, mut out) = (Patched::new(result.clone()), Rope::new());
                named.edit("content", Edit::Extend(r#"[{"type":"text","text":"Site: Acme"}]"#.into()));
                named.edit("structuredContent", Edit::Extend(r#"{"_site":"acme"}"#.into())).write(&mut out);
                out
            })
        });
    }
}

criterion_group!(benches, scanning, deciding, masking, splicing);
criterion_main!(benches);
