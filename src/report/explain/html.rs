//! One page that needs nothing else. The account goes in as JSON, which `page.js` shows only as text.

use crate::explain::Account;

const SCRIPT: [&str; 6] = [
    include_str!("page/dom.js"),
    include_str!("page/graph.js"),
    include_str!("page/timeline.js"),
    include_str!("page/tracks.js"),
    include_str!("page/side.js"),
    include_str!("page/page.js"),
];

/// Whether `text` is how a page that [`render`] made begins.
pub fn is_start_of_page(text: &str) -> bool {
    text.starts_with("<!doctype html>") && text.contains("<title>warplock</title>\n<style>")
}

pub fn render(input: &str, accounts: &[Account]) -> String {
    // Without a `<`, nothing in the data can end its element.
    let data =
        serde_json::json!({ "input": input, "accounts": accounts }).to_string().replace('<', "\\u003c");
    include_str!("page/page.html")
        .replacen("/* style */", include_str!("page/page.css"), 1)
        .replacen("/* script */", &SCRIPT.concat(), 1)
        .replacen("/* data */", &data, 1)
}
