//! One page that needs nothing else. The account goes in as JSON, which `page.js` shows only as text.

use crate::explain::Account;

const SCRIPT: [&str; 5] = [
    include_str!("page/dom.js"),
    include_str!("page/graph.js"),
    include_str!("page/timeline.js"),
    include_str!("page/side.js"),
    include_str!("page/page.js"),
];

pub fn render(input: &str, accounts: &[Account]) -> String {
    // Without a `<`, nothing in the data can end its element.
    let data =
        serde_json::json!({ "input": input, "accounts": accounts }).to_string().replace('<', "\\u003c");
    include_str!("page/page.html")
        .replacen("/* style */", include_str!("page/page.css"), 1)
        .replacen("/* script */", &SCRIPT.concat(), 1)
        .replacen("/* data */", &data, 1)
}
