//! Which arguments a format string refers to. The compiler checks all else, and reports its errors.

use std::ops::Range;

/// One mention of an argument.
pub struct Mention {
    pub argument: Argument,
    /// Whether it is a width or a precision, which has to be a `usize`.
    pub is_count: bool,
}

pub enum Argument {
    Position(usize),
    /// Where the name is in the string.
    Name(Range<usize>),
}

pub fn mentions(text: &str) -> Vec<Mention> {
    let mut scanner = Scanner { text, at: 0, next_position: 0, found: Vec::new() };
    while let Some(offset) = scanner.rest().find('{') {
        scanner.at += offset + 1;
        if !scanner.eat(&['{']) {
            scanner.placeholder();
        }
    }
    scanner.found
}

struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// That of the argument which the next `{}` takes.
    next_position: usize,
    found: Vec<Mention>,
}

impl Scanner<'_> {
    fn rest(&self) -> &str {
        &self.text[self.at..]
    }

    fn eat(&mut self, signs: &[char]) -> bool {
        let is_there = self.rest().starts_with(signs);
        self.at += usize::from(is_there);
        is_there
    }

    /// Follows the grammar in the documentation of `std::fmt`, from after the `{`.
    fn placeholder(&mut self) {
        let value = self.argument();
        self.at = self.text.len() - self.rest().trim_start().len();
        if self.eat(&[':']) {
            const ALIGNMENTS: [char; 3] = ['<', '^', '>'];
            let fill = self.rest().chars().next().map_or(0, char::len_utf8);
            if self.rest()[fill..].starts_with(ALIGNMENTS) {
                self.at += fill;
            }
            self.eat(&ALIGNMENTS);
            self.eat(&['+', '-']);
            self.eat(&['#']);
            if !self.rest().starts_with("0$") {
                self.eat(&['0']);
            }
            self.count();
            if self.eat(&['.']) {
                self.precision();
            }
        }
        let argument = value.unwrap_or_else(|| self.next_argument());
        self.found.push(Mention { argument, is_count: false });
    }

    fn precision(&mut self) {
        if self.eat(&['*']) {
            let argument = self.next_argument();
            self.found.push(Mention { argument, is_count: true });
        } else {
            self.count();
        }
    }

    fn count(&mut self) {
        if let Some(argument) = self.argument().filter(|_| self.eat(&['$'])) {
            self.found.push(Mention { argument, is_count: true });
        }
    }

    fn argument(&mut self) -> Option<Argument> {
        let (start, is_number) = (self.at, self.rest().starts_with(|it: char| it.is_ascii_digit()));
        let continues = |it: char| match is_number {
            true => it.is_ascii_digit(),
            false => {
                it == '_' || it.is_ascii_alphanumeric() || !(it.is_ascii() || it.is_whitespace())
            }
        };
        self.at = self.text.len() - self.rest().trim_start_matches(continues).len();
        match &self.text[start..self.at] {
            "" => None,
            digits if is_number => digits.parse().ok().map(Argument::Position),
            _ => Some(Argument::Name(start..self.at)),
        }
    }

    fn next_argument(&mut self) -> Argument {
        self.next_position += 1;
        Argument::Position(self.next_position - 1)
    }
}
