//! A small client of the language server.

use std::io::BufReader;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use lsp_server::{Message, Notification, Request};
use serde_json::{Value, json};

pub struct Client {
    server: Child,
    output: BufReader<ChildStdout>,
}

impl Client {
    pub fn start(warplock: &mut Command) -> Client {
        let mut server = warplock.arg("server").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut client = Client { output: BufReader::new(server.stdout.take().unwrap()), server };
        client.ask("initialize", json!({ "capabilities": {} })).unwrap();
        client.tell("initialized", json!({}));
        client
    }

    fn send(&mut self, message: Message) {
        message.write(self.server.stdin.as_mut().unwrap()).unwrap();
    }

    fn next<T>(&mut self, pick: impl Fn(Message) -> Option<T>) -> T {
        std::iter::repeat_with(|| Message::read(&mut self.output).unwrap().unwrap()).find_map(pick).unwrap()
    }

    pub fn tell(&mut self, method: &str, params: Value) {
        self.send(Notification::new(method.to_owned(), params).into());
    }

    /// The result, or the code of the error.
    pub fn ask(&mut self, method: &str, params: Value) -> Result<Value, i32> {
        self.send(Request::new(1.into(), method.to_owned(), params).into());
        let response = self.next(|message| if let Message::Response(it) = message { Some(it) } else { None });
        response.response_result.map_err(|error| error.code)
    }

    /// Gives what later messages know the file by.
    pub fn open(&mut self, file: &Path) -> Value {
        let (uri, text) = (format!("file://{}", file.display()), std::fs::read_to_string(file).unwrap());
        let document = json!({ "uri": uri, "languageId": "cuda", "version": 1, "text": text });
        self.tell("textDocument/didOpen", json!({ "textDocument": document }));
        json!({ "uri": uri })
    }

    pub fn diagnostics(&mut self) -> Value {
        self.next(|message| {
            if let Message::Notification(it) = message { it.params.get("diagnostics").cloned() } else { None }
        })
    }

    /// The server's exit status.
    pub fn finish(mut self) -> Option<i32> {
        self.ask("shutdown", Value::Null).unwrap();
        self.tell("exit", Value::Null);
        self.server.wait().unwrap().code()
    }
}
