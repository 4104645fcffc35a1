//! Splits PTX into tokens, and walks over them.

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    /// A word keeps its dots, as in `ld.shared::cta.u32`, and a string its quotes.
    pub text: &'a str,
    pub offset: usize,
    pub line: u32,
}

pub struct Cursor<'a> {
    tokens: Vec<Token<'a>>,
    pub position: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a str, start: usize) -> Cursor<'a> {
        let newlines = |text: &str| text.bytes().filter(|&byte| byte == b'\n').count() as u32;
        let (mut tokens, mut offset, mut line) = (Vec::new(), start, 1 + newlines(&source[..start]));
        while offset < source.len() {
            let rest = &source[offset..];
            let skipped = blank_length(rest);
            let text = &rest[..skipped.unwrap_or_else(|| token_length(rest))];
            match skipped {
                Some(_) => line += newlines(text),
                None => tokens.push(Token { text, offset, line }),
            }
            offset += text.len();
        }
        Cursor { tokens, position: 0 }
    }

    pub fn at_end(&self) -> bool {
        self.position >= self.tokens.len()
    }

    /// The token that many ahead; empty past the end.
    pub fn ahead(&self, distance: usize) -> &'a str {
        self.tokens.get(self.position + distance).map_or("", |token| token.text)
    }

    pub fn peek(&self) -> &'a str {
        self.ahead(0)
    }

    pub fn take(&mut self) -> &'a str {
        let text = self.peek();
        self.position = (self.position + 1).min(self.tokens.len());
        text
    }

    pub fn take_if(&mut self, wanted: impl Fn(&str) -> bool) -> Option<&'a str> {
        wanted(self.peek()).then(|| self.take())
    }

    pub fn eat(&mut self, text: &str) -> bool {
        self.take_if(|token| token == text).is_some()
    }

    pub fn expect(&mut self, text: &str) -> Option<()> {
        self.eat(text).then_some(())
    }

    pub fn name(&mut self) -> Option<&'a str> {
        self.take_if(|token| token.starts_with(|c: char| c.is_ascii_alphabetic() || "_$%".contains(c)))
    }

    pub fn line(&self) -> u32 {
        self.tokens.get(self.position).or(self.tokens.last()).map_or(1, |token| token.line)
    }

    /// The text from the token at `start` up to here, on one line.
    pub fn text_since(&self, start: usize) -> String {
        let mut text = String::new();
        let mut end = None;
        for token in &self.tokens[start..self.position] {
            if end.is_some_and(|end| end < token.offset) {
                text.push(' ');
            }
            end = Some(token.offset + token.text.len());
            text.push_str(token.text);
        }
        text
    }
}

/// The length of the white space or comment that `text` starts with.
fn blank_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        Some(text.find(['\n', '\r']).unwrap_or(text.len()))
    } else if let Some(comment) = text.strip_prefix("/*") {
        Some(comment.find("*/").map_or(text.len(), |end| end + 4))
    } else {
        // PTX taken out of a binary ends in NULs.
        let rest = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\0');
        Some(text.len() - rest.len()).filter(|&length| length > 0)
    }
}

fn token_length(text: &str) -> usize {
    let bytes = text.as_bytes();
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$.".contains(byte);
    if bytes[0] == b'"' {
        let mut escaped = false;
        let ends = |&byte: &u8| {
            let was_escaped = escaped;
            escaped = byte == b'\\' && !escaped;
            byte == b'\n' || byte == b'"' && !was_escaped
        };
        return bytes[1..]
            .iter()
            .position(ends)
            .map_or(text.len(), |end| end + 1 + usize::from(bytes[end + 1] == b'"'));
    }
    if text.starts_with("<<") || text.starts_with(">>") {
        return 2;
    }
    if !in_word(&bytes[0]) && bytes[0] != b'%' {
        return text.chars().next().map_or(1, char::len_utf8);
    }
    let is_decimal =
        bytes[0].is_ascii_digit() && !bytes.get(1).is_some_and(|byte| b"xXfFdDbB".contains(byte));
    let mut length = 1;
    loop {
        match &bytes[length..] {
            // Directives may touch, as in `.reg.b32`.
            [b'.', ..] if bytes[0] == b'.' => return length,
            [b':', b':', ..] => length += 2,
            [b'e' | b'E', b'+' | b'-', ..] if is_decimal => length += 2,
            [byte, ..] if in_word(byte) => length += 1,
            _ => return length,
        }
    }
}
