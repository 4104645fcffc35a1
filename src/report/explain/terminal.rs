//! An account for the terminal. Colour only repeats what the letters say.

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;

use super::chart;
use super::timeline::{self, Entry};
use crate::explain::{
    Account, Chain, Conclusion, Frame, LaneState, Line, Listing, Look, Side, Trace, Weight,
};
use crate::ir::WARP_SIZE;
use crate::report::{counted, name_of, printable};

const MAX_OPTIONS: usize = 300;
const MAX_EXCERPT: usize = 40;
/// How many of a pipeline's events are told.
const LAST_EVENTS: usize = 10;
/// Narrower than this, what is told of a line goes below it.
const SIDE_BY_SIDE: usize = 80;
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const PLAIN: Style = Style::new();

const fn colour(colour: AnsiColor) -> Style {
    colour.on_default()
}

fn tint(look: Look) -> Style {
    match look {
        Look::Working | Look::Full => colour(AnsiColor::Green),
        Look::Waiting | Look::Draining => colour(AnsiColor::Blue),
        Look::Filling | Look::Counting => colour(AnsiColor::Magenta),
        Look::Stuck => colour(AnsiColor::Red).bold(),
        Look::Exited | Look::Empty | Look::Fresh => DIM,
    }
}

struct Page {
    text: String,
    has_colour: bool,
    width: usize,
}

pub fn render(accounts: &[Account], has_colour: bool, width: usize) -> String {
    let mut page = Page { text: String::new(), has_colour, width };
    for account in accounts {
        account.sides.iter().for_each(|side| page.side(&account.kernel, side));
        if let Some(comparison) = &account.comparison {
            page.title(&format!("{} beside {}", account.sides[0].target, account.sides[1].target), BOLD);
            page.paragraph("  ", comparison, PLAIN);
        }
    }
    page.text.trim_start().to_owned()
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let options = textwrap::Options::new(width.max(16))
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .word_separator(textwrap::WordSeparator::AsciiSpace);
    textwrap::wrap(&printable(text), options).into_iter().map(Into::into).collect()
}

impl Page {
    fn paint(&self, text: &str, style: Style) -> String {
        if self.has_colour { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }

    fn line(&mut self, text: &str) {
        self.text += text.trim_end();
        self.text.push('\n');
    }

    /// Lines after the first are indented as far as `lead` reaches.
    fn paragraph(&mut self, lead: &str, text: &str, style: Style) {
        let indent = display_width(lead);
        for (number, line) in wrap(text, self.width.saturating_sub(indent)).iter().enumerate() {
            let lead = if number == 0 { lead.to_owned() } else { " ".repeat(indent) };
            self.line(&format!("{lead}{}", self.paint(line, style)));
        }
    }

    fn title(&mut self, text: &str, style: Style) {
        self.line("");
        self.paragraph("━━ ", text, style);
    }

    fn heading(&mut self, text: &str) {
        self.line(&format!("\n{}", self.paint(text, BOLD)));
    }

    fn side(&mut self, kernel: &str, side: &Side) {
        let tint = match side.verdict {
            Conclusion::Sound => AnsiColor::Green,
            Conclusion::Undecided | Conclusion::Faulty => AnsiColor::Yellow,
            Conclusion::Deadlock => AnsiColor::Red,
        };
        self.title(&format!("{kernel} on {} {}", side.target, side.headline), colour(tint).bold());
        self.paragraph("   ", &name_of(side.scheduling), DIM);
        let options = if side.options.len() <= MAX_OPTIONS { &side.options } else { "--html shows its data" };
        self.paragraph("   ", &format!("simulated with {}: {options}", side.launch), DIM);
        side.remarks.iter().for_each(|remark| self.paragraph("   ", remark, DIM));
        self.code(&side.listing);
        if side.tracks.is_empty() {
            self.timeline(&side.trace, &side.listing);
        } else {
            self.pipeline(side);
        }
        side.chain.iter().for_each(|chain| self.chain(chain));
        self.heading(side.why);
        for reason in &side.reasons {
            let rule = reason.rule.map_or(String::new(), |rule| format!(" [{rule}]"));
            self.paragraph("  ", &format!("{}{rule}", reason.text), PLAIN);
        }
        let mut fixes: Vec<_> = side.reasons.iter().filter_map(|reason| reason.fix.as_deref()).collect();
        fixes.dedup();
        if !fixes.is_empty() {
            self.heading(if side.verdict == Conclusion::Sound { "To keep it so" } else { "The fix" });
            fixes.iter().for_each(|fix| self.paragraph("  ", fix, PLAIN));
        }
        for repair in &side.repairs {
            for (heading, lines) in [("Before", &repair.before), ("After", &repair.after)] {
                self.heading(&printable(&format!("{heading}, in {}", repair.file)));
                lines.lines().for_each(|line| self.line(&printable(line)));
            }
            self.paragraph("  ", &repair.text, DIM);
        }
    }

    fn code(&mut self, listing: &Listing) {
        let mut rows: Vec<usize> =
            (0..listing.lines.len()).filter(|&row| listing.lines[row].matters).collect();
        let left_out = rows.len().saturating_sub(MAX_EXCERPT);
        rows.sort_by_key(|&row| {
            (listing.lines[row].difference.is_none(), listing.lines[row].notes.is_empty())
        });
        rows.truncate(MAX_EXCERPT);
        rows.sort();
        if rows.is_empty() {
            return;
        }
        self.heading("The code");
        let (mut last, mut file, mut quoted) = (None::<usize>, None, &Vec::new());
        for group in rows.chunk_by(|&a, &b| b == a + 1 && listing.lines[a].source == listing.lines[b].source)
        {
            let (line, earlier) = (&listing.lines[group[0]], last.map(|row| &listing.lines[row]));
            let shared =
                quoted.iter().rev().zip(line.source.iter().rev()).take_while(|(a, b)| a == b).count();
            if shared < line.source.len() {
                quoted = &line.source;
            }
            let mut left = Vec::new();
            for (depth, &quote) in line.source.iter().rev().enumerate().skip(shared) {
                let quote = &listing.source[quote];
                if file.replace(&quote.place.file) != Some(&quote.place.file) {
                    left.push(("     ".to_owned(), format!("{}:", quote.place.file), DIM));
                }
                let lead = format!("{:>4} {}", quote.place.line, if depth > 0 { "↳ " } else { "" });
                left.push((
                    lead,
                    quote.text.split(" //").next().unwrap_or_default().trim().to_owned(),
                    PLAIN,
                ));
            }
            if earlier.is_some_and(|earlier| earlier.function != line.function) {
                self.columns(listing, &[], &[("     ".to_owned(), format!("in {}:", line.function), DIM)]);
            } else if last.is_some_and(|last| last + 1 < group[0]) {
                self.columns(listing, &[], &[(" ".to_owned(), "⋮".to_owned(), DIM)]);
            }
            let right: Vec<_> = group.iter().flat_map(|&row| instruction(&listing.lines[row])).collect();
            self.columns(listing, &left, &right);
            last = group.last().copied();
        }
        if left_out > 0 {
            self.paragraph("  ", &format!("and {left_out} more, which --html shows"), DIM);
        }
    }

    /// Source on the left and machine code on the right.
    fn columns(&mut self, listing: &Listing, left: &[Cell], right: &[Cell]) {
        if listing.source.is_empty() || self.width < SIDE_BY_SIDE {
            let indent = if listing.source.is_empty() { "  " } else { "     " };
            left.iter().for_each(|(lead, text, style)| self.paragraph(lead, text, *style));
            return right
                .iter()
                .for_each(|(lead, text, style)| self.paragraph(&format!("{indent}{lead}"), text, *style));
        }
        let width = self.width * 9 / 25;
        let lines = |cells: &[Cell], width: usize| -> Vec<String> {
            let mut page = Page { text: String::new(), width, ..*self };
            cells.iter().for_each(|(lead, text, style)| page.paragraph(lead, text, *style));
            page.text.lines().map(str::to_owned).collect()
        };
        let (left, right) = (lines(left, width), lines(right, self.width - width - 3));
        for number in 0..left.len().max(right.len()) {
            let [left, right] = [&left, &right].map(|lines| lines.get(number).map_or("", String::as_str));
            let padding = " ".repeat(width.saturating_sub(display_width(left)));
            self.line(&format!("{left}{padding} {} {right}", self.paint("│", DIM)));
        }
    }

    fn timeline(&mut self, trace: &Trace, listing: &Listing) {
        self.heading("What the lanes do");
        let entries = timeline::entries(trace);
        let width = trace.warps.iter().map(String::len).max().filter(|_| trace.warps.len() > 1);
        let label = |warp: Option<usize>| match width {
            Some(width) => format!("  {:width$} ", warp.map_or("", |warp| &trace.warps[warp])),
            None => "  ".to_owned(),
        };
        if !trace.warps.is_empty() {
            self.line(&self.paint(&format!("{}0       8       16      24    31", label(None)), DIM));
        }
        let mut letters = String::new();
        for entry in &entries {
            let dots = format!("{}{:^WARP_SIZE$}", label(None), "⋮");
            match *entry {
                Entry::Event(frame, lanes) => {
                    let address =
                        frame.row.map_or(String::new(), |row| format!("{:04x}", listing.lines[row].address));
                    self.event(&(label(Some(frame.warp)) + &self.lanes(lanes)), &address, &frame.text, PLAIN);
                    letters += lanes;
                }
                Entry::Repeat { events, times } => {
                    let what = if events == 1 { String::new() } else { format!(" {events} events") };
                    let text = format!("the same{what}, {}", counted(times, "more time"));
                    self.event(&dots, "", &text, DIM);
                }
                Entry::Gap { events } => {
                    self.event(&dots, "", &format!("{events} more events, which --html shows"), DIM)
                }
                Entry::End(frame, ref warps) => {
                    self.event(&format!("{}{}", label(None), "─".repeat(WARP_SIZE)), "", &frame.text, BOLD);
                    for (warp, lanes) in
                        warps.iter().enumerate().filter(|(_, lanes)| lanes.contains(|it| it != '.'))
                    {
                        self.line(&(label(Some(warp)) + &self.lanes(lanes)));
                        letters += lanes;
                    }
                }
            }
        }
        let used = LaneState::ALL
            .into_iter()
            .filter(|state| letters.contains([state.letter(false), state.letter(true)]));
        let mut legend: Vec<_> =
            used.map(|state| format!("{}\u{a0}{}", state.letter(false), state.meaning())).collect();
        legend.extend(
            letters.contains(LaneState::Exited.letter(true)).then(|| "X exited with a lock".to_owned()),
        );
        legend.extend(letters.contains(char::is_uppercase).then(|| "a CAPITAL holds a lock".to_owned()));
        for line in wrap(&legend.join("   "), self.width - 2) {
            self.paragraph("  ", &line.replace('\u{a0}', " "), DIM);
        }
    }

    fn pipeline(&mut self, Side { tracks, trace, listing, .. }: &Side) {
        self.heading("The pipeline, with time to the right");
        let name_width = tracks.iter().map(|track| display_width(&track.name)).max().unwrap_or(0);
        let states = tracks.iter().filter_map(|track| track.changes.last());
        let state_width = states.map(|last| display_width(&last.text)).max().unwrap_or(0).min(self.width / 3);
        let rows = chart::rows(tracks, self.width.saturating_sub(name_width + state_width + 5).max(8));
        for chart::Row { track, cells, last } in &rows {
            let runs = cells.chunk_by(|a, b| a.1 == b.1);
            let strip: String = runs
                .map(|run| self.paint(&String::from_iter(run.iter().map(|it| it.0)), tint(run[0].1)))
                .collect();
            let lead = format!("  {:name_width$} {strip}  ", printable(&track.name));
            self.paragraph(&lead, &last.text, if last.look == Look::Stuck { BOLD } else { DIM });
        }
        if rows.len() < tracks.len() {
            self.paragraph("  ", &format!("and {} more, which --html shows", tracks.len() - rows.len()), DIM);
        }
        let legend = chart::LEGEND.iter().filter(|(kind, _)| tracks.iter().any(|track| track.kind == *kind));
        legend.for_each(|(_, text)| self.paragraph("  ", text, DIM));
        self.heading("How it ends");
        let events: Vec<_> = trace.frames.iter().filter(|frame| frame.weight == Weight::Major).collect();
        let has_one_file =
            listing.source.iter().all(|quote| quote.place.file == listing.source[0].place.file);
        let place = |frame: &Frame| match frame.line.map(|quote| &listing.source[quote].place) {
            Some(place) if has_one_file => format!("line {}", place.line),
            Some(place) => format!("{}:{}", place.file.rsplit('/').next().unwrap_or_default(), place.line),
            None => frame.row.map_or(String::new(), |row| format!("{:04x}", listing.lines[row].address)),
        };
        let last = &events[events.len().saturating_sub(LAST_EVENTS)..];
        let width = last.iter().map(|frame| display_width(&place(frame))).max().unwrap_or(0);
        for frame in last {
            let lead = format!("  {}  ", self.paint(&format!("{:width$}", printable(&place(frame))), DIM));
            self.paragraph(&lead, &frame.text, PLAIN);
        }
    }

    fn event(&mut self, lanes: &str, address: &str, text: &str, style: Style) {
        if display_width(lanes) + 36 > self.width {
            self.line(lanes);
            return self.paragraph(&format!("    {address:4} "), text, style);
        }
        self.paragraph(&format!("{lanes}  {} ", self.paint(&format!("{address:4}"), DIM)), text, style);
    }

    fn lanes(&self, lanes: &str) -> String {
        let runs = lanes.as_bytes().chunk_by(|a, b| a == b).map(|run| {
            let style = match run[0].to_ascii_lowercase() {
                b'r' => colour(AnsiColor::Green),
                b's' => colour(AnsiColor::Red),
                b'p' | b'w' => colour(AnsiColor::Blue),
                b'b' => colour(AnsiColor::Magenta),
                _ => DIM,
            };
            self.paint(
                &String::from_utf8_lossy(run),
                if run[0].is_ascii_uppercase() { style.invert() } else { style },
            )
        });
        runs.collect::<String>() + &" ".repeat(WARP_SIZE - lanes.len())
    }

    fn chain(&mut self, chain: &Chain) {
        self.heading("Who waits for whom");
        let is_cycle = chain.dead_end.is_none();
        let rail = if is_cycle { "  │   " } else { "  " };
        for (number, link) in chain.links.iter().enumerate() {
            let at = link.row.map_or(String::new(), |_| format!(" at {}", link.place));
            let lead = if number == 0 && is_cycle { "  ╭─▶ " } else { rail };
            self.paragraph(lead, &format!("{}: {}{at}", link.who, link.state), BOLD);
            let lead = if number + 1 == chain.links.len() && is_cycle {
                "  ╰───── ".to_owned()
            } else {
                format!("{rail} ↓ ")
            };
            let first =
                (number + 1 == chain.links.len() && is_cycle).then(|| format!(" {}", chain.links[0].who));
            self.paragraph(&lead, &format!("{}{}", link.wants, first.unwrap_or_default()), PLAIN);
        }
        chain.dead_end.iter().for_each(|why| self.paragraph("  ✗ ", why, BOLD));
        if chain.others > 0 {
            self.paragraph(
                "  ",
                &format!("Also stuck: {}.", counted(chain.others as usize, "more thread")),
                DIM,
            );
        }
    }
}

/// What starts a paragraph, its text, and its style.
type Cell = (String, String, Style);

fn instruction(line: &Line) -> Vec<Cell> {
    let cell = |lead: &str, text: &str, style| (lead.to_owned(), text.to_owned(), style);
    let mut cells =
        vec![cell(&format!("{:04x} ", line.address), &line.text, PLAIN), cell("       ", &line.gloss, DIM)];
    let notes = line.notes.iter().map(|note| format!("{}: {}", name_of(note.role), note.text));
    cells.extend(notes.map(|note| cell("     ▶ ", &note, colour(AnsiColor::Cyan).bold())));
    let difference = line.difference.iter().map(|text| format!("the difference: {text}"));
    cells.extend(difference.map(|text| cell("     ★ ", &text, colour(AnsiColor::Yellow).bold())));
    cells
}
