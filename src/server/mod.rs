//! `warplock server`: a language server. This thread only passes messages; checks and fixes have their own.

mod actions;
mod checked;
mod documents;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use lsp_server::{Connection, ErrorCode, Message, Notification, Request, RequestId, Response};
use lsp_types::notification::{self as heard, Notification as _};
use lsp_types::request::{self as asked, Request as _};
use lsp_types::{
    CodeActionProviderCapability, Diagnostic, HoverProviderCapability, NumberOrString,
    PublishDiagnosticsParams, ServerCapabilities, TextDocumentSyncKind, TextDocumentSyncOptions,
};
use serde_json::json;

use crate::check::config;
use crate::toolkit::{self, Stop, Toolkit};
use actions::Action;
use checked::Checked;
use documents::{Documents, path_of};

pub type Error = Box<dyn std::error::Error + Send + Sync>;
/// Finds the toolkit, given the compiler that a project names.
pub type FindToolkit = dyn Fn(Option<&Path>) -> Result<Option<Toolkit>, Error> + Send + Sync;

enum Event {
    Message(Message),
    Disconnected,
    Checked(PathBuf, Arc<Checked>),
    Actions(RequestId, Vec<Action>),
}

/// Of one open document.
#[derive(Default)]
struct Check {
    /// Of the latest that was started.
    stop: Stop,
    /// Of the latest that ended.
    result: Option<Arc<Checked>>,
    is_running: bool,
}

struct Server {
    connection: Connection,
    events: mpsc::Sender<Event>,
    find_toolkit: Arc<FindToolkit>,
    documents: Documents,
    checks: BTreeMap<PathBuf, Check>,
    /// The files that have diagnostics in the editor.
    marked: BTreeSet<PathBuf>,
    unanswered: HashSet<RequestId>,
    /// The latest actions, and the diagnostics of those that the user has applied and not yet saved.
    offered: Vec<Action>,
    settled: Vec<(PathBuf, Diagnostic)>,
}

/// Serves stdin and stdout. Returns whether the client asked for the end, as the protocol has it.
pub fn serve(find_toolkit: Arc<FindToolkit>) -> Result<bool, Error> {
    let (connection, threads) = Connection::stdio();
    let sync = TextDocumentSyncOptions {
        open_close: Some(true),
        change: Some(TextDocumentSyncKind::FULL),
        save: Some(lsp_types::TextDocumentSyncSaveOptions::Supported(true)),
        ..TextDocumentSyncOptions::default()
    };
    let capabilities = ServerCapabilities {
        text_document_sync: Some(sync.into()),
        hover_provider: Some(HoverProviderCapability::Simple(true)),
        code_action_provider: Some(CodeActionProviderCapability::Simple(true)),
        ..ServerCapabilities::default()
    };
    let (id, _) = connection.initialize_start()?;
    let about = json!({ "name": "warplock", "version": env!("CARGO_PKG_VERSION") });
    connection.initialize_finish(id, json!({ "capabilities": capabilities, "serverInfo": about }))?;

    let (events, inbox) = mpsc::channel();
    let (messages, forward) = (connection.receiver.clone(), events.clone());
    thread::spawn(move || {
        messages
            .iter()
            .map(Event::Message)
            .chain([Event::Disconnected])
            .try_for_each(|it| forward.send(it).ok())
    });
    let (documents, checks, marked, unanswered, offered, settled) = Default::default();
    let mut server =
        Server { connection, events, find_toolkit, documents, checks, marked, unanswered, offered, settled };
    let mut is_shut_down = false;
    for event in inbox {
        match event {
            Event::Message(Message::Request(request)) => {
                is_shut_down |= request.method == asked::Shutdown::METHOD;
                server.answer(request);
            }
            Event::Message(Message::Notification(it)) if it.method == heard::Exit::METHOD => break,
            Event::Disconnected => break,
            // A notification that cannot be read has no answer in which to say so.
            Event::Message(Message::Notification(notification)) => _ = server.hear(notification),
            Event::Message(Message::Response(_)) => {}
            Event::Checked(file, checked) => server.take(&file, checked),
            Event::Actions(id, actions) => {
                server.respond(Response::new_ok(id, Vec::from_iter(actions.iter().map(|it| &it.shown))));
                server.offered = actions;
            }
        }
    }
    toolkit::abandon();
    drop(server);
    threads.join()?;
    Ok(is_shut_down)
}

/// With threads of its own, so that it waits for no other job's compiler.
fn in_background(job: impl FnOnce() + Send + 'static) {
    let pool = rayon::ThreadPoolBuilder::new().panic_handler(|_| {}).build();
    pool.expect("threads can be started").spawn(job);
}

impl Server {
    fn send(&self, message: impl Into<Message>) {
        // The end of the connection comes as an event.
        let _ = self.connection.sender.send(message.into());
    }

    /// Unless the request was cancelled.
    fn respond(&mut self, response: Response) {
        if self.unanswered.remove(&response.id) {
            self.send(response);
        }
    }

    fn results(&self) -> impl Iterator<Item = &Arc<Checked>> {
        self.checks.values().filter_map(|check| check.result.as_ref())
    }

    fn answer(&mut self, Request { id, method, params }: Request) {
        self.unanswered.insert(id.clone());
        let answer = match &*method {
            asked::Shutdown::METHOD => Ok(Some(json!(null))),
            asked::HoverRequest::METHOD => {
                serde_json::from_value(params).map(|it| Some(json!(self.hover(it))))
            }
            asked::CodeActionRequest::METHOD => {
                serde_json::from_value(params).map(|it| self.start_actions(id.clone(), it)).map(|()| None)
            }
            _ => return self.respond(Response::new_err(id, ErrorCode::MethodNotFound as i32, method)),
        };
        match answer {
            Ok(Some(result)) => self.respond(Response::new_ok(id, result)),
            Ok(None) => {}
            Err(error) => {
                self.respond(Response::new_err(id, ErrorCode::InvalidParams as i32, error.to_string()))
            }
        }
    }

    fn hover(&self, params: lsp_types::HoverParams) -> Option<lsp_types::Hover> {
        let place = params.text_document_position_params;
        let file = path_of(&place.text_document.uri)?;
        let lines: BTreeSet<_> =
            self.results().flat_map(|it| it.verdicts_at(&file, place.position.line + 1)).collect();
        let value = Some(Vec::from_iter(lines).join("\n")).filter(|text| !text.is_empty())?;
        let contents = lsp_types::MarkupContent { kind: lsp_types::MarkupKind::PlainText, value };
        Some(lsp_types::Hover { contents: lsp_types::HoverContents::Markup(contents), range: None })
    }

    fn start_actions(&self, id: RequestId, params: lsp_types::CodeActionParams) {
        let results: Vec<_> = self.results().cloned().collect();
        let (documents, events) = (self.documents.clone(), self.events.clone());
        let file = path_of(&params.text_document.uri).unwrap_or_default();
        let lines = params.range.start.line..=params.range.end.line;
        // Editors ask at every move of the cursor.
        let is_marked = results.iter().any(|checked| checked.marks_on(&file, &lines).next().is_some());
        let answer =
            move || _ = events.send(Event::Actions(id, actions::at(&results, &documents, &file, lines)));
        if is_marked { in_background(answer) } else { answer() }
    }

    fn hear(&mut self, Notification { method, params }: Notification) -> Option<()> {
        match &*method {
            heard::Cancel::METHOD => {
                let id = match serde_json::from_value::<lsp_types::CancelParams>(params).ok()?.id {
                    NumberOrString::Number(number) => RequestId::from(number),
                    NumberOrString::String(name) => RequestId::from(name),
                };
                self.respond(Response::new_err(
                    id,
                    ErrorCode::RequestCanceled as i32,
                    "cancelled".to_owned(),
                ));
            }
            heard::DidOpenTextDocument::METHOD => {
                let opened = serde_json::from_value::<lsp_types::DidOpenTextDocumentParams>(params)
                    .ok()?
                    .text_document;
                let file = self.documents.set(opened.uri, &opened.text)?;
                self.start_check(file);
            }
            heard::DidChangeTextDocument::METHOD => {
                let mut change: lsp_types::DidChangeTextDocumentParams =
                    serde_json::from_value(params).ok()?;
                self.documents.set(change.text_document.uri, &change.content_changes.pop()?.text)?;
                let applied = self.offered.iter().filter(|action| action.is_applied(&self.documents));
                let settled: Vec<_> = applied.map(|action| action.settles.clone()).collect();
                if settled != self.settled && !(settled.is_empty() && self.offered.is_empty()) {
                    self.settled = settled;
                    self.publish(None);
                }
            }
            heard::DidSaveTextDocument::METHOD => {
                let saved = path_of(
                    &serde_json::from_value::<lsp_types::DidSaveTextDocumentParams>(params)
                        .ok()?
                        .text_document
                        .uri,
                )?;
                let is_affected = |(file, check): &(&PathBuf, &Check)| {
                    **file == saved
                        || saved.ends_with(config::FILE_NAME)
                        || check.is_running
                        || check.result.as_ref().is_some_and(|it| it.may_depend_on(&saved))
                };
                let affected: Vec<_> =
                    self.checks.iter().filter(is_affected).map(|(file, _)| file.clone()).collect();
                affected.into_iter().for_each(|file| self.start_check(file));
            }
            heard::DidCloseTextDocument::METHOD => {
                let closed = path_of(
                    &serde_json::from_value::<lsp_types::DidCloseTextDocumentParams>(params)
                        .ok()?
                        .text_document
                        .uri,
                )?;
                self.checks.remove(&closed)?.stop.raise();
                self.publish(None);
                self.documents.close(&closed);
            }
            _ => {}
        }
        Some(())
    }

    fn start_check(&mut self, file: PathBuf) {
        let (check, stop) = (self.checks.entry(file.clone()).or_default(), Stop::default());
        std::mem::replace(&mut check.stop, stop.clone()).raise();
        check.is_running = true;
        let (find_toolkit, events) = (self.find_toolkit.clone(), self.events.clone());
        in_background(move || {
            let checked = Checked::run(&file, &*find_toolkit, stop);
            let _ = events.send(Event::Checked(file, Arc::new(checked)));
        });
    }

    fn take(&mut self, file: &Path, checked: Arc<Checked>) {
        if let Some(check) = self.checks.get_mut(file).filter(|_| !checked.stop.is_raised()) {
            (check.result, check.is_running) = (Some(checked), false);
            (self.offered, self.settled) = Default::default();
            self.publish(Some(file));
        }
    }

    /// A file that was just `checked` hears of that even if it has no diagnostic.
    fn publish(&mut self, checked: Option<&Path>) {
        let earlier = std::mem::take(&mut self.marked).into_iter().chain(checked.map(Path::to_owned));
        let mut all: BTreeMap<_, Vec<Diagnostic>> = earlier.map(|file| (file, Vec::new())).collect();
        for mark in self.results().flat_map(|checked| &checked.marks) {
            let known = all.entry(mark.file.clone()).or_default();
            let is_settled =
                self.settled.iter().any(|(file, it)| *file == mark.file && *it == mark.diagnostic);
            known.extend((!is_settled && !known.contains(&mark.diagnostic)).then(|| mark.diagnostic.clone()));
        }
        for (file, diagnostics) in all {
            self.marked.extend((!diagnostics.is_empty()).then(|| file.clone()));
            let params =
                PublishDiagnosticsParams { uri: self.documents.uri_of(&file), diagnostics, version: None };
            self.send(Notification::new(heard::PublishDiagnostics::METHOD.to_owned(), params));
        }
    }
}
