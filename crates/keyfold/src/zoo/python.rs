//! The few forms of Python that the Zoo writes settings in. Nothing is evaluated.

use serde_json::{Map, Value as Json};

const MOST_DEPTH: usize = 8;

/// `dict(...)`, braces, lists, numbers, strings and constants. A dotted name becomes its text.
pub(super) fn parse(text: &str) -> Result<Json, String> {
    let mut parser = Parser(text);
    let value = parser.value(0)?;
    if parser.0.trim().is_empty() { Ok(value) } else { Err(parser.refusal()) }
}

/// What is left to read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn refusal(&self) -> String {
        let rest: String = self.0.trim().chars().take(30).collect();
        format!("only dict(...), lists, numbers and names can be read, not {rest:?}")
    }

    fn takes(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    /// A name, a number or what is in quotes.
    fn word(&mut self) -> Result<&'a str, String> {
        let rest = self.0.trim_start();
        let split = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => rest[1..].split_once(quote),
            _ => {
                let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.+-".contains(c));
                Some(rest.split_at(end.unwrap_or(rest.len()))).filter(|split| !split.0.is_empty())
            }
        };
        let (word, rest) = split.ok_or_else(|| self.refusal())?;
        self.0 = rest;
        Ok(word)
    }

    fn items<T, C: FromIterator<T>>(
        &mut self,
        close: &str,
        item: impl Fn(&mut Self) -> Result<T, String>,
    ) -> Result<C, String> {
        let mut items = Vec::new();
        while !self.takes(close) {
            items.push(item(self)?);
            if !self.takes(",") && !self.0.trim_start().starts_with(close) {
                return Err(self.refusal());
            }
        }
        Ok(items.into_iter().collect())
    }

    fn value(&mut self, depth: usize) -> Result<Json, String> {
        if depth > MOST_DEPTH {
            return Err(format!("it is nested more than {MOST_DEPTH} deep"));
        }
        for (open, separator, close) in [("dict(", "=", ")"), ("{", ":", "}")] {
            if self.takes(open) {
                let entry = |parser: &mut Self| match (parser.word()?, parser.takes(separator)) {
                    (key, true) => Ok((key.to_owned(), parser.value(depth + 1)?)),
                    _ => Err(parser.refusal()),
                };
                return self.items::<_, Map<_, _>>(close, entry).map(Json::Object);
            }
        }
        if self.takes("[") {
            return self.items("]", |parser| parser.value(depth + 1));
        }
        Ok(match self.word()? {
            "True" => true.into(),
            "False" => false.into(),
            "None" => Json::Null,
            word => word
                .parse::<u64>()
                .map(Json::from)
                .or(word.parse::<f64>().map(Json::from))
                .unwrap_or(word.into()),
        })
    }
}
