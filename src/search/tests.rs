use serde_json::json;

use super::*;

const TOOLS: [(&str, &str); 9] = [
    ("shop-list-orders", "Lists orders. Newest come first."),
    ("shop-get-order", "Gives one order."),
    ("shop-refund-order", "Pays an order back."),
    ("shop-list-customers", "Lists those who have bought."),
    ("shop-update-product", "Changes a product."),
    ("shop-delete-product", "Removes a product."),
    ("readCustomFields", "Gives a post's extra data."),
    ("wp_update_post", "Updates a post."),
    ("wp_list_posts", "Lists posts."),
];

fn index() -> Index {
    let document = |(name, description)| {
        let properties = if name == "shop-update-product" { json!({"sale_price": {}}) } else { json!({}) };
        Document::new(name, &json!({"description": description, "inputSchema": {"properties": properties}}))
    };
    Index::new(TOOLS.map(document).into())
}

#[test]
fn a_tool_is_found_by_name_synonym_argument_job_and_misspelling() {
    let index = index();
    for (query, first) in [
        ("refund an order", "shop-refund-order"),
        ("Which ORDERS came in?", "shop-list-orders"),
        ("get rid of a product", "shop-delete-product"),
        ("change the sale price", "shop-update-product"),
        ("custom fields", "readCustomFields"),
        ("our customers", "shop-list-customers"),
        ("fix a typo in an article", "wp_update_post"),
        ("list prodcut orders", "shop-list-orders"),
        ("delete prodcut", "shop-delete-product"),
    ] {
        assert_eq!(index.search(query).first(), Some(&first), "{query}");
    }
}

#[test]
fn words_that_no_tool_is_about_find_nothing() {
    let index = index();
    for query in ["", "the of", "list the weather in Paris", "ÿ 字 \u{0}", &"zzzzzzzz ".repeat(10_000)] {
        assert_eq!(index.search(query), [""; 0], "{query}");
    }
}

#[test]
fn topics_are_prefixes_and_things() {
    assert_eq!(
        topics(TOOLS.iter().map(|(name, _)| *name)),
        "post, wp, custom, fields; shop (orders, product, customers)"
    );
}
