//! Random functions of operators, enums, patterns, closures and iterators, for `as_rust!`.
//!
//! Variables are immutable, and take their names from a few, so they often hide one another. The one exception is
//! `log`, which effects mix values into, and which so shows the order of evaluation.

use fastrand::Rng;

const DECLARATIONS: &str = "
    #[derive(Clone, Copy, PartialEq, PartialOrd)]
    pub struct Pair { a: u32, b: u32 }
    impl Add for Pair {
        type Output = Self;
        fn add(self, other: Self) -> Self { Pair { a: self.a.wrapping_add(other.b), b: self.b ^ other.a } }
    }
    impl Mul<u32> for Pair {
        type Output = Self;
        fn mul(self, by: u32) -> Self { Pair { a: self.a.wrapping_mul(by), ..self } }
    }
    impl Sub<Pair> for u32 {
        type Output = u32;
        fn sub(self, pair: Pair) -> u32 { self.wrapping_sub(pair.a) ^ pair.b }
    }
    impl Neg for Pair {
        type Output = Self;
        fn neg(self) -> Self { Pair { a: self.b, b: !self.a } }
    }
    impl AddAssign<u32> for Pair {
        fn add_assign(&mut self, step: u32) { self.b = self.b.rotate_left(3) ^ step; }
    }
    #[derive(Clone, Copy, PartialEq, PartialOrd)]
    pub enum Token { End, Number(u32), Range { low: u8, high: u64 }, Nested(Option<Pair>, bool) }
    fn twice<T: Copy>(mut step: impl FnMut(T) -> T, start: T) -> T { let once = step(start); step(once) }
    fn inverted(value: u32) -> u32 { !value }
    fn doubled<T: Copy + Add<Output = T>>(value: T) -> T { value + value }
";

/// Each test calls that many functions.
const RESULTS: usize = 4;

pub fn functions(random: Rng, tests: usize) -> String {
    let mut writer = Writer { random, scope: Vec::new(), may_log: true };
    let mut items = String::from(DECLARATIONS);
    for test in 0..tests {
        let mut results = Vec::new();
        for at in 0..RESULTS {
            items += &writer.function(&format!("part_{test}_{at}"));
            results.push(format!("part_{test}_{at}(input).map_or(-1.0, |it| it as f64)"));
        }
        items += &format!(
            "pub fn forms_{test}(input: u32) -> [f64; 4] {{ [{}] }}\n",
            results.join(", ")
        );
    }
    let tests = Vec::from_iter((0..tests).map(|test| format!("forms_{test}"))).join(", ");
    let shared = "use std::ops::{Add, AddAssign, Mul, Neg, Sub};";
    format!("as_rust! {{ tests: {tests}; shared: {{ {shared} }} {items} }}")
}

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Number,
    Bool,
    Pair,
    Option,
    Token,
    Array,
    /// From a number to a number.
    Closure,
}

const VALUES: [Type; 6] =
    [Type::Number, Type::Bool, Type::Pair, Type::Option, Type::Token, Type::Array];

struct Writer {
    random: Rng,
    scope: Vec<(char, Type)>,
    /// False where a closure that is still alive may have borrowed `log`.
    may_log: bool,
}

impl Writer {
    fn function(&mut self, name: &str) -> String {
        self.scope = vec![('x', Type::Number)];
        let statements = String::from_iter((0..5).map(|_| self.statement(2)));
        let result = self.value(Type::Number, 3);
        format!(
            "fn {name}(x: u32) -> Option<u32> {{\n let mut log = x;\n {statements} let last = {result};\n Some(last ^ log) }}\n"
        )
    }

    /// Fills in a template. In it, `$N`, `$B`, `$P`, `$O`, `$T` and `$A` are values of each type, `$S` is a
    /// statement, `$L` an iterator, `$F` a closure and `$k` a small literal. `$n`, `$b` and `$I` are `$N`, `$B`
    /// and `$L` without effects. `@N` and the like declare a variable, and `°` is the last one declared. It is
    /// visible between the next `«` and its `»`, or else after the template.
    fn filled(&mut self, template: &str, depth: u32) -> String {
        let (mut text, mut pending, mut marks) = (String::new(), Vec::new(), Vec::new());
        let mut characters = template.chars();
        while let Some(character) = characters.next() {
            match character {
                '$' => {
                    text += &match characters.next().unwrap() {
                        'S' => self.statement(depth),
                        'I' => self.purely(|this| this.iterator(depth)),
                        'L' => self.iterator(depth),
                        'F' => self.variable(Type::Closure).unwrap_or("inverted".into()),
                        'n' => self.purely(|this| this.value(Type::Number, depth)),
                        'b' => self.purely(|this| this.value(Type::Bool, depth)),
                        'k' => self.random.u32(1..6).to_string(),
                        letter => self.value(type_of(letter), depth),
                    }
                }
                '@' => {
                    let is_free = |name: &char| pending.iter().all(|(taken, _)| taken != name);
                    let free = Vec::from_iter("pqrx".chars().filter(is_free));
                    let name = self.random.choice(free).unwrap();
                    pending.push((name, type_of(characters.next().unwrap())));
                    text.push(name);
                }
                '°' => text.push(self.scope.last().unwrap().0),
                '«' => {
                    marks.push(self.scope.len());
                    self.scope.append(&mut pending);
                }
                '»' => self.scope.truncate(marks.pop().unwrap()),
                other => text.push(other),
            }
        }
        self.scope.append(&mut pending);
        text
    }

    fn one_of(&mut self, templates: &[&str], depth: u32) -> String {
        let template = self.random.choice(templates).unwrap();
        self.filled(template, depth)
    }

    fn purely(&mut self, write: impl FnOnce(&mut Self) -> String) -> String {
        let outer = std::mem::replace(&mut self.may_log, false);
        let text = write(self);
        self.may_log = outer;
        text
    }

    fn variable(&mut self, ty: Type) -> Option<String> {
        let is_visible =
            |&name: &char| self.scope.iter().rfind(|it| it.0 == name).is_some_and(|it| it.1 == ty);
        let names = Vec::from_iter("pqrx".chars().filter(is_visible));
        self.random.choice(names).map(String::from)
    }

    fn statement(&mut self, depth: u32) -> String {
        let simple = [
            "let @N = $N;",
            "let @P = $P;",
            "let @O = $O;",
            "let @T = $T;",
            "let @A = $A;",
            "let @B = $B;",
            "let (@N, Pair { a: @N, .. }) = ($N, $P);",
            "let [@N, .., @N] = $A;",
            "let @N = $O.or((log % 8 != 0).then_some(3))?;",
            "let Some(@N) = $O.or((log % 8 != 1).then_some(5)) else { return Some(log ^ $n) };",
            "log = log.rotate_left(5) ^ $n;",
        ];
        let nested = [
            "if let Some(@N) = $O { «$S $S» } else { «$S» }",
            "if let Token::Number(@N) = $T «&& $B { $S }»",
            "for @N in $I { «if $B { continue; } log = log.rotate_left(3) ^ °; $S if $B { break; }» }",
            "{ let mut left = $N % 16; while let Some(@N) = (left > 0).then(|| left / 2) { «left = °; $S» } }",
            "match $T { Token::Nested(Some(@P), true) => { «$S» } Token::End => {} _ => { «$S» } }",
            "{ let mut items = $A; for (at, item) in items.iter_mut().enumerate() { *item ^= $N >> at; } log ^= items[log as usize % 4]; }",
            "{ let mut pair = $P; let mut push = |it: u32| pair += it; push($n); push($n); log ^= pair.b; }",
        ];
        let text = match self.random.u8(..8) {
            0..4 if depth > 0 => self.one_of(&nested, depth - 1),
            // A closure's name is not in scope in its own body.
            4 => {
                let closure = self.filled("|@N: u32| «$n»;", 2);
                self.filled("let @F = ", 0) + &closure
            }
            _ => self.one_of(&simple, 2),
        };
        text + "\n"
    }

    /// Its items are numbers. At most one of its closures has effects.
    fn iterator(&mut self, depth: u32) -> String {
        let sources = [
            "($n % 4..$n % 9)",
            "(0..=$n % 5)",
            "(0..$n % 7).rev()",
            "$A.into_iter()",
            "$A.iter().copied()",
            "$A.iter().rev().map(|it| *it)",
        ];
        let adapters = [
            ".map(|@N| «$N»)",
            ".map($F)",
            ".filter(|&@N| «$B»)",
            ".filter_map(|@N| «$O»)",
            ".take_while(|&@N| «° % 7 != 0 || $B»)",
            ".skip_while(|&@N| «$B»)",
            ".skip($k / 2)",
            ".take($k)",
            ".step_by($k)",
            ".enumerate().map(|(at, @N)| «$N ^ at as u32»)",
            ".zip($k_u32..8).map(|(@N, @N)| «$N»)",
        ];
        let mut text = self.purely(|this| this.one_of(&sources, depth));
        let (count, with_effects) = (self.random.usize(..3), self.random.usize(..2));
        for at in 0..count {
            text += &match at == with_effects {
                true => self.one_of(&adapters, depth),
                false => self.purely(|this| this.one_of(&adapters, depth)),
            };
        }
        text
    }

    fn value(&mut self, ty: Type, depth: u32) -> String {
        if depth == 0 || self.random.u8(..5) == 0 {
            return self.leaf(ty);
        }
        if ty == Type::Number && self.may_log && self.random.u8(..4) == 0 {
            return self
                .filled("({ let seen = $N; log = log.wrapping_mul(31) ^ seen; seen })", depth - 1);
        }
        let templates: &[&str] = match ty {
            Type::Number => &[
                "($N ^ $N)",
                "$N.wrapping_mul($N)",
                "($N - $P)",
                "$P.a",
                "$A[$n as usize % 4]",
                "$F($N)",
                "$O.unwrap_or($N)",
                "$O.map_or($n, |@N| «$N»)",
                "$O.unwrap_or_else(|| $N)",
                "twice(|@N: u32| «$N», $n)",
                "std::cmp::min($N, $N)",
                "(match $T { Token::Number(@N) «if $b => $N», Token::Range { low: 0..=99, high } => high as u32, \
                 Token::Nested(Some(Pair { a: @N, .. }), _) => «$N», _ => $N })",
                "(match ($O, $B) { (Some(1 | 2), _) | (None, true) => $N, (Some(@N), _) => «$N», _ => 7 })",
                "(if let Some(@N) = $O { «$N» } else { $N })",
                "$L.map(|it| it % 999).sum::<u32>()",
                "$I.map(|it| it % 3 + 1).product::<u32>()",
                "($L.count() as u32)",
                "$I.fold($n, |@N, @N| «$N»)",
            ],
            Type::Bool => &[
                "($N < $N)",
                "($P == $P)",
                "($P <= $P)",
                "($T > $T)",
                "($T != $T)",
                "($O < $O)",
                "($B && $B)",
                "($B || $B)",
                "$O.is_some_and(|@N| «$B»)",
                "matches!($T, Token::Number(@N) «if $b»)",
                "matches!($T, Token::End | Token::Nested(None, _))",
                "$I.any(|@N| «$B»)",
                "$L.all(|@N| «$b»)",
            ],
            Type::Pair => &[
                "($P + $P)",
                "($P * $N)",
                "(-$P)",
                "doubled($P)",
                "(Pair { b: $N, a: $N })",
                "(Pair { b: $N, ..$P })",
                "$I.fold(Pair { a: 1, b: 2 }, |@P, @N| «$P»)",
                "twice(|@P: Pair| «$P», Pair { a: $n, b: 1 })",
            ],
            Type::Option => &[
                "Some($N)",
                "$B.then(|| $N)",
                "$O.map(|@N| «$N»)",
                "$O.and_then(|@N| «$O»)",
                "$O.filter(|&@N| «$B»)",
                "$O.or($O)",
                "$O.xor($O)",
                "$O.or_else(|| $O)",
                "$O.zip($O).map(|(@N, @N)| «$N»)",
                "$N.checked_sub($N)",
                "$L.min()",
                "$L.max()",
                "$L.last()",
                "$L.nth($k / 2)",
                "$I.find(|&@N| «$B»)",
                "$I.position(|@N| «$B»).map(|at| at as u32)",
                "$I.reduce(|@N, @N| «$N»)",
                "$I.max_by_key(|&@N| «$n % 4»)",
                "$I.min_by_key(|&@N| «$n % 4»)",
            ],
            Type::Token => &[
                "Token::Number($N)",
                "(Token::Range { high: $N as u64, low: $N as u8 })",
                "Token::Nested($B.then_some($P), $B)",
                "(if $B { $T } else { $T })",
            ],
            Type::Array => &[
                "[$N, $N, $N, $N]",
                "$A.map(|@N| «$N»)",
                "std::array::from_fn::<u32, 4, _>(|at| $N ^ at as u32)",
            ],
            Type::Closure => unreachable!("closures are only named"),
        };
        self.one_of(templates, depth - 1)
    }

    fn leaf(&mut self, ty: Type) -> String {
        if let Some(name) = self.variable(ty) {
            return name;
        }
        let template = match ty {
            Type::Number => {
                let others = VALUES.iter().filter_map(|&it| Some((it, self.variable(it)?)));
                return match Vec::from_iter(others).pop() {
                    Some((Type::Pair, name)) => name + ".b",
                    Some((Type::Array, name)) => name + "[1]",
                    _ => format!("{}_u32", self.random.u32(..20)),
                };
            }
            Type::Bool => "($N % 3 == 0)",
            Type::Pair => "(Pair { a: $N % 3, b: $N })",
            Type::Option => "($N % 4 != 0).then_some($N)",
            Type::Token => "(if $N % 5 == 0 { Token::End } else { Token::Number($N) })",
            Type::Array | Type::Closure => "[$N, $k_u32, $N / 2, 0]",
        };
        self.filled(template, 0)
    }
}

fn type_of(letter: char) -> Type {
    match letter {
        'N' => Type::Number,
        'B' => Type::Bool,
        'P' => Type::Pair,
        'O' => Type::Option,
        'T' => Type::Token,
        'A' => Type::Array,
        'F' => Type::Closure,
        _ => unreachable!("no template has `{letter}` there"),
    }
}
