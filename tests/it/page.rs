//! The page of `explain --html`, used in a browser as a reader would.

use std::fs;

use serde_json::json;

use crate::browser::Browser;
use crate::support::{Cuda, FAULTY, Project, fixture};

/// Explains `file` with `options`, and opens the page.
fn open(project: &Project, file: &str, options: &str) -> Browser {
    let mut command = project.command();
    command.args(["explain", file, "--html", "page.html"]).args(options.split_whitespace());
    crate::support::Run::of(&mut command).exits(0).tells("Wrote page.html");
    let mut browser = Browser::start();
    browser.open(&project.path("page.html"));
    browser
}

fn open_fixture(project: &Project, name: &str, options: &str) -> Browser {
    open(project, fixture(name).to_str().unwrap(), options)
}

/// Presses `key` until the first side's run is over, and returns each caption on the way.
fn step_to_the_end(browser: &mut Browser, key: &str) -> Vec<String> {
    let mut captions = Vec::new();
    while browser.texts(".side:first-child .caption.over").is_empty() {
        assert!(captions.len() < 300, "it does not end: {captions:#?}");
        browser.press(key);
        captions.push(browser.text(".side:first-child .caption"));
    }
    captions
}

#[track_caller]
fn assert_quiet(browser: &mut Browser) {
    browser.eval("new Promise(requestAnimationFrame)");
    assert!(browser.complaints.is_empty(), "{:#?}", browser.complaints);
}

#[test]
fn keys_step_to_the_deadlock_and_back() {
    let project = Project::new(Cuda::V12);
    let mut browser = open_fixture(&project, "tutorial/break_or_flag.cu", "--arch sm_60 --kernel with_break");
    assert_eq!(browser.texts(".board .running").len(), 32);
    assert_eq!((browser.text(".word"), browser.text(".chain")), ("lock[0] = 0".to_owned(), String::new()));

    let captions = step_to_the_end(&mut browser, "ArrowRight");
    assert!(captions.iter().any(|caption| caption.starts_with("lane 0 takes lock[0]")), "{captions:#?}");
    assert!(captions.last().unwrap().starts_with("deadlock"));
    assert_eq!(
        (browser.texts(".board .spinning").len(), browser.texts(".board .parked.holder").len()),
        (31, 1)
    );
    assert_eq!(browser.text(".word"), "lock[0] = 1held by lane 0");
    assert_eq!(browser.texts(".paths .path span"), ["spinning", "parked", "SSY token"]);
    assert_eq!(browser.texts(".chain.cycle .party b"), ["lanes 1-31", "lane 0"]);
    assert!(
        browser.text(".row.now").contains("ATOM.E.CAS") && browser.text(".quote.now").contains("atomicCAS")
    );
    assert!(browser.text(".block.now").contains("acquire"));
    assert!(browser.text("#reasons").contains("with_lock"));

    (0..captions.len()).for_each(|_| browser.press("ArrowLeft"));
    assert_eq!(
        (browser.texts(".board .running").len(), browser.text(".word")),
        (32, "lock[0] = 0".to_owned())
    );
    assert_quiet(&mut browser);

    // A complaint would have been heard.
    browser.eval("console.error('on purpose')");
    assert_eq!(browser.complaints.len(), 1);
}

#[test]
fn the_mouse_plays_scrubs_and_links_the_views() {
    let project = Project::new(Cuda::V12);
    let mut browser = open_fixture(&project, "tutorial/break_or_flag.cu", "--arch sm_60 --kernel with_break");
    browser.click(".track", 0.99);
    assert!(browser.text(".caption").starts_with("deadlock"));
    browser.click("#start", 0.5);
    browser.click("#event", 0.5);
    assert!(browser.text(".caption").starts_with("lane 0 takes"));

    browser.eval("document.getElementById('speed').selectedIndex = 2");
    browser.click("#play", 0.5);
    let stops = "new Promise(function wait(done) { play.textContent == 'Play' ? done() : setTimeout(wait, 20, done) })";
    browser.eval(stops);
    assert!(browser.text(".caption").starts_with("deadlock"));

    browser.click(".quote:nth-last-child(1 of .noted)", 0.5);
    assert!(
        browser.text(".quote.linked").contains("atomicExch")
            && browser.text(".row.linked").contains("ATOM.E.EXCH")
    );
    assert!(browser.text(".block.linked").contains("release"));
    browser.click(".block:nth-child(2 of .block)", 0.5);
    assert!(
        browser.text(".row.linked").contains("ATOM.E.CAS")
            && browser.text(".quote.linked").contains("atomicCAS")
    );

    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.eval(background);
    browser.click("#theme", 0.5);
    let dark = browser.eval(background);
    assert_ne!(light, dark);
    browser.call(
        "Emulation.setEmulatedMedia",
        json!({ "features": [{ "name": "prefers-color-scheme", "value": "dark" }] }),
    );
    browser.open(&project.path("page.html"));
    assert_eq!(browser.eval(background), dark);
    assert_quiet(&mut browser);
}

#[test]
fn two_targets_stand_side_by_side_with_the_yield_marked() {
    let project = Project::new(Cuda::V12);
    let mut browser =
        open_fixture(&project, "tutorial/scheduling.cu", "--arch sm_90,sm_89 --kernel switch_lock");
    assert_eq!(browser.texts(".verdict"), ["✗ sm_90 deadlocks", "✓ sm_89 finishes"]);
    assert_eq!(browser.text(".side:last-child .different .text"), "YIELD");
    assert!(browser.text(".side:first-child .different .text").contains("BRA"));
    let edges = "{ const [a, b] = [...document.querySelectorAll('.side')].map(it => it.getBoundingClientRect()); \
                   a.right <= b.left && a.top == b.top && b.right <= innerWidth && b.bottom <= innerHeight }";
    assert_eq!(browser.eval(edges), true);
    step_to_the_end(&mut browser, "Shift+ArrowRight");
    assert_eq!(browser.texts(".side:first-child .members"), ["B0: lanes 0-31", "B1: lanes 1-31"]);
    browser.press("End");
    assert_eq!(browser.texts(".side:last-child .board .exited").len(), 32);
    assert_quiet(&mut browser);
}

#[test]
fn every_kind_of_hang_ends_in_its_chain() {
    let cases: [(&str, &str, &[&str]); 4] = [
        (
            "explain/ring.cu",
            "",
            &["lane 0 of warp 0", "lane 0 of warp 1", "lane 0 of warp 2", "lane 0 of warp 3"],
        ),
        ("tutorial/poll.cu", "--kernel plain", &["lane 0 of warp 0"]),
        ("tutorial/scheduling.cu", "--kernel barrier_under_lock", &["lane 0 of warp 1", "lane 0 of warp 0"]),
        ("explain/fermi.sass", "", &["lanes 1-31", "lane 0"]),
    ];
    for (name, options, parties) in cases {
        let project = Project::new(Cuda::V12);
        let arch = if name.ends_with(".cu") { "--arch sm_90" } else { "" };
        let mut browser = open_fixture(&project, name, &format!("{arch} {options}"));
        assert!(
            step_to_the_end(&mut browser, "Shift+ArrowRight").last().unwrap().starts_with("deadlock"),
            "{name}"
        );
        assert_eq!(browser.texts(".party b"), parties, "{name}");
        assert_quiet(&mut browser);
    }
}

#[test]
fn each_kernel_of_a_file_can_be_chosen() {
    let project = Project::new(Cuda::None);
    let mut browser = open_fixture(&project, "explain/fermi.sass", "");
    assert_eq!(browser.eval("[...kernels.options].map(it => it.text)"), json!(["after", "inside"]));
    browser.eval("kernels.value = 1; kernels.dispatchEvent(new Event('change'))");
    assert_eq!(browser.text(".verdict"), "✓ sm_20 finishes");
    assert!(browser.text("#reasons").contains("the release at 0028 comes before the losers try again"));
    assert_quiet(&mut browser);
}

#[test]
fn source_and_names_stay_text() {
    let project = Project::new(Cuda::V12);
    let markup = "</script><img src=x onerror=alert(1)><!-- <script> /* data */ &amp;";
    project.write("<b>k.cu", FAULTY.replace("!= 0) {}", &format!("!= 0) {{}} // {markup}")));
    let mut browser = open(&project, "<b>k.cu", "--arch sm_60");
    assert!(browser.text(".quote").contains(markup));
    assert_eq!(browser.text("#input"), "<b>k.cu");
    assert_eq!(browser.eval("document.querySelectorAll('img, header b, script').length"), 2);
    assert_quiet(&mut browser);
}

#[test]
fn a_lock_after_thousands_of_instructions_is_brought_into_view() {
    let project = Project::new(Cuda::None);
    let listing = fs::read_to_string(fixture("explain/fermi.sass")).unwrap();
    let lock = listing
        .lines()
        .filter_map(|line| line.split_once("*/"))
        .take(10)
        .map(|(_, text)| text.trim().to_owned());
    // A thousand blocks, each of which ends in a jump over the next instruction.
    let padding = (0..6000).map(|at| match at % 6 {
        0 => format!("@P1 BRA {:#x};", 8 * at + 16),
        _ => "IADD R1, R1, 0x1;".to_owned(),
    });
    let moved = |text: String| text.replace("SSY 0x40", "SSY 0xbbc0").replace("BRA 0x20", "BRA 0xbba0");
    let lines =
        padding.chain(lock.map(moved)).zip(0..).map(|(text, at)| format!("/*{:04x}*/ {text}\n", 8 * at));
    project
        .write("long.sass", format!("code for sm_20\nFunction : long\n{}......\n", String::from_iter(lines)));
    let mut browser = open(&project, "long.sass", "");
    assert_eq!(browser.eval("document.querySelectorAll('.row').length"), 6010);
    browser.press("Shift+ArrowRight");
    assert!(browser.text(".caption").starts_with("lane 0 takes"));
    for (pane, now) in [(".code", ".row.now"), (".graph", ".block.now")] {
        let is_in_view = format!(
            "{{ const [outer, inner] = ['{pane}', '{now}'].map(it => document.querySelector(it).getBoundingClientRect());
                outer.top <= inner.top && inner.bottom <= outer.bottom && outer.bottom <= innerHeight }}"
        );
        assert_eq!(browser.eval(&is_in_view), true, "{now}");
    }
    assert_quiet(&mut browser);
}

const UNEVEN: &str = "__global__ void k(int* a) {
    for (int i = threadIdx.x; i < 100 + a[0]; i += blockDim.x) {
        atomicAdd(a + 1, 1);
        __syncthreads();
    }
    __syncthreads();
    a[2] = 1;
}";

#[test]
fn the_notes_and_the_run_tell_one_story() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", UNEVEN);
    let mut browser = open(&project, "k.cu", "--arch sm_90");
    let captions = step_to_the_end(&mut browser, "Shift+ArrowRight").join("\n");
    assert!(captions.contains("back to line") && captions.contains("at the barrier"), "{captions}");
    let told = [captions, browser.text(".note, .chain, .paths, #reasons p:not(.quiet)")].join("\n");
    assert!(!told.contains("warp sync"), "{told}");
    assert!(browser.text(".chain").contains("at line 4") && browser.text(".chain").contains("at line 6"));

    let lanes: Vec<String> = serde_json::from_value(
        browser.eval("[...document.querySelectorAll('.board .lane')].map(it => it.title)"),
    )
    .unwrap();
    let names = regex::Regex::new(r"[Tt]hreads? (\d+)(?:–(\d+))?").unwrap();
    let named: Vec<usize> = (names.captures_iter(&told))
        .flat_map(|found| [1, 2].map(|group| found.get(group).map(|it| it.as_str().parse().unwrap())))
        .flatten()
        .collect();
    assert!(named.len() >= 4, "{told}");
    for thread in named {
        assert!(
            lanes.get(thread).is_some_and(|lane| lane.ends_with("at a barrier")),
            "thread {thread}: {told}"
        );
    }
}

/// Whether each element that `selector` finds lies wholly on the screen, and clear of the others.
fn is_on_screen(browser: &mut Browser, selector: &str) -> bool {
    let test = format!(
        "{{ const boxes = [...document.querySelectorAll('{selector}')].map(it => it.getBoundingClientRect());
            const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
            boxes.length > 0 && boxes.every(box => box.width > 0 && box.left >= 0 && box.right <= innerWidth &&
                box.top >= 0 && box.bottom <= innerHeight && boxes.every(it => it === box || !meet(it, box))) }}"
    );
    browser.eval(&test) == true
}

#[test]
fn a_phone_shows_the_whole_ring_and_keeps_the_buttons() {
    let project = Project::new(Cuda::V12);
    let mut browser = open_fixture(&project, "explain/ring.cu", "--arch sm_90");
    browser.press("End");
    for width in [390, 360] {
        browser.resize(width, 740);
        browser.eval("scrollTo(0, 0)");
        assert_eq!(browser.texts(".party").len(), 4);
        assert!(is_on_screen(&mut browser, ".party, .wants span, nav"), "{width}");
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);
        browser.eval("document.querySelector('.timeline').scrollIntoView({ block: 'center' })");
        assert!(is_on_screen(&mut browser, "nav > *, .timeline, .caption"), "{width}");
    }

    // The delay before the second lock is folded.
    browser.press("Home");
    while !browser.text(".caption").contains("repeats line") {
        assert!(browser.texts(".caption.over").is_empty(), "nothing repeats");
        browser.press("Shift+ArrowRight");
    }
    assert!(browser.texts(".row.now").len() > 1 && browser.text(".quote.now").contains("clock"));
    assert_quiet(&mut browser);
}

#[test]
fn two_targets_keep_in_step_and_follow_keys_and_links() {
    let project = Project::new(Cuda::V12);
    project.write("k.cu", FAULTY);
    let mut browser = open(&project, "k.cu", "--arch sm_60,sm_90");
    assert_eq!(
        browser.texts(".scheduling"),
        ["old scheduling, as before Volta", "independent thread scheduling"]
    );
    let positions = |browser: &mut Browser| browser.eval("sides.map(side => side.position)");
    let shortest = browser.eval("sides[0].last").as_u64().unwrap();
    browser.eval("speed.focus(); speed.selectedIndex = 0; speed.dispatchEvent(new Event('change'))");
    for _ in 0..shortest + 14 {
        browser.press("ArrowRight");
    }
    assert_eq!(positions(&mut browser), json!([shortest, shortest + 14]));
    (0..18).for_each(|_| browser.press("ArrowLeft"));
    assert_eq!(positions(&mut browser), json!([shortest - 4, shortest - 4]));
    assert_eq!(browser.eval("speed.selectedIndex"), 0);

    browser.eval("new Promise(done => { addEventListener('hashchange', done); location.hash = '0,3,5' })");
    assert_eq!(positions(&mut browser), json!([3, 5]));

    // While the winner runs, the losers that gave way wait for a turn, and do not spin.
    let mut has_waited = false;
    for _ in 0..60 {
        browser.press("ArrowRight");
        let mut count = |state: &str| browser.texts(&format!(".side:last-child .board .{state}")).len();
        has_waited |= count("running") == 1 && count("waiting") == 31;
    }
    assert!(has_waited);
    assert_quiet(&mut browser);
}

#[test]
fn a_pipeline_is_stepped_through_to_its_stall() {
    let project = Project::new(Cuda::V12);
    let mut browser =
        open_fixture(&project, "tutorial/pipeline.cu", "--arch sm_90 --kernel forgets_a_release");
    assert_eq!(
        browser.texts(".tracks .name").join(", "),
        "warp 0, warps 1-3, warp 4, stage 0, stage 1, full[0], full[1], empty[0], empty[1]"
    );
    let mut first_stage = Vec::new();
    while browser.texts(".caption.over").is_empty() {
        first_stage.push(browser.texts(".now-is").swap_remove(3));
        browser.press("ArrowRight");
    }
    first_stage.dedup();
    assert_eq!(first_stage, ["empty", "filling", "full", "draining"].repeat(2));
    assert_eq!(browser.texts(".now-is")[7], "phase 1: 96 of 128 arrivals");
    assert_eq!(browser.texts(".chain.cycle .party b"), ["warp 0", "warps 1-4"]);
    assert!(browser.text(".quote.now").contains("wait(&empty[stage]"));

    browser.click(".tracks .track", 0.01);
    assert!(browser.texts(".now-is.stuck").is_empty());
    browser.press("End");
    browser.resize(360, 740);
    browser.eval("scrollTo(0, 0)");
    assert!(is_on_screen(&mut browser, ".tracks .name, .strip, .now-is, .party, .wants span, nav"));
    assert_quiet(&mut browser);
}
